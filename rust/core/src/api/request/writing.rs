//! What the writers of all APIs share while they write a conversation for an upstream.

use std::borrow::Cow;

use foldhash::{HashSet, HashSetExt};
use smallvec::SmallVec;

use super::{CacheMarks, MOST_LISTED, Result, Server, SettingRow, Target, schema};
use crate::model::conversation::{
    Block, Content, Conversation, Format, LONGEST_NAME, Location, Message, Reasoning, RequestError,
    Setting, Settings, Text, Tool, ToolChoice, ToolKind, is_closed, legal_name, with_checksum,
};
use crate::model::event::Api;
use crate::syntax::json::{Edits, Reader, Value, as_text, quoted, write::Json};

/// One member of the body, or of an object in it.
struct Member<'a> {
    /// The key of the object that holds it, or nothing.
    outer: &'static str,
    key: Cow<'a, str>,
    json: Cow<'a, [u8]>,
    source: Option<Value<'a>>,
}

/// A request under construction. Turns and tools go straight to `out`. Settings wait as members,
/// which can still be changed.
pub struct Writing<'a> {
    pub conversation: &'a Conversation<'a>,
    pub api: Api,
    pub server: &'a Server,
    /// The target is the client's own API, so what tokenwire does not know is copied.
    pub is_own_api: bool,
    pub out: Vec<u8>,
    /// The settings that have no place yet. Those that are left in the end are dropped.
    pub settings: Settings<'a>,
    /// Some tool went out under another name or as another kind.
    pub has_adapted_tools: bool,
    pub dropped: Vec<Value<'a>>,
    model: Option<&'a str>,
    members: Vec<Member<'a>>,
    written_marks: Vec<Value<'a>>,
}

impl<'a> Writing<'a> {
    pub fn new(conversation: &'a Conversation<'a>, target: &Target<'a>, mut out: Vec<u8>) -> Self {
        let is_own_api = target.api == conversation.api;
        out.push(b'{');
        Self {
            conversation,
            api: target.api,
            server: target.server.unwrap_or(&Server::ANY),
            is_own_api,
            out,
            settings: conversation.settings.clone(),
            has_adapted_tools: false,
            dropped: Vec::new(),
            model: target.model,
            members: Vec::with_capacity(8),
            written_marks: Vec::new(),
        }
    }

    /// Makes members of the settings that `table` names. Within the client's own API the members
    /// are instead those of the request, but for the `rewritten` ones.
    pub fn take_settings(&mut self, table: &[SettingRow], rewritten: &[&str]) {
        if self.is_own_api {
            // A turn may have changed a setting, and such a turn is not written again.
            let is_rewritten = self.is_within(rewritten);
            self.settings.retain(|it| is_rewritten(it.source));
            for value in self.conversation.source.children() {
                let (key, json) = (value.key().decode(), value.json().into());
                if !rewritten.contains(&&*key) {
                    self.members.push(Member { outer: "", key, json, source: Some(value) });
                }
            }
        }
        for &(setting, path, _) in table {
            if let Some(given) = self.settings.take(setting) {
                // Some clients have only floats, and some servers refuse them as counts.
                let is_count =
                    matches!(setting, Setting::MaxTokens | Setting::TopK | Setting::TopLogprobs);
                let json =
                    given.json.strip_suffix(b".0").filter(|_| is_count).unwrap_or(given.json);
                self.put(path, json.into(), Some(given.source));
            }
        }
        if let Some(model) = self.model {
            self.set("model", quoted(model));
        }
    }

    fn position(&self, path: &str) -> Option<usize> {
        let (outer, key) = path.split_once('.').unwrap_or(("", path));
        self.members.iter().rposition(|it| it.outer == outer && it.key == key)
    }

    /// The JSON of the member at `path`, which is a key, or two with a dot between them.
    pub fn get(&self, path: &str) -> Option<&[u8]> {
        self.position(path).map(|at| &*self.members[at].json).filter(|it| *it != b"null")
    }

    /// The number at `path`.
    pub fn number(&self, path: &str) -> Option<f64> {
        Reader::trusted(self.get(path)?).float().ok()
    }

    /// Removes a member, and returns its JSON and what the client wrote.
    pub fn take(&mut self, path: &str) -> Option<(Cow<'a, [u8]>, Option<Value<'a>>)> {
        let last = self.members.remove(self.position(path)?);
        self.members.retain(|it| it.outer != last.outer || it.key != last.key);
        Some((last.json, last.source))
    }

    /// Sets a member that stands for `source`.
    pub fn put(&mut self, path: &'static str, json: Cow<'a, [u8]>, source: Option<Value<'a>>) {
        self.take(path);
        let (outer, key) = path.split_once('.').unwrap_or(("", path));
        self.members.push(Member { outer, key: key.into(), json, source });
    }

    pub fn set(&mut self, path: &'static str, json: impl Into<Cow<'a, [u8]>>) {
        self.put(path, json.into(), None);
    }

    /// Removes a member, and lists it as dropped.
    pub fn drop_member(&mut self, path: &str) {
        let source = self.take(path).and_then(|(_, source)| source);
        self.dropped.extend(source);
    }

    /// Removes the fields that the server refuses.
    pub fn drop_refused(&mut self) {
        let (server, api) = (self.server, self.api);
        for member in
            self.members.extract_if(.., |it| it.outer.is_empty() && server.refuses(api, &it.key))
        {
            let is_neutral = |it: &Value<'_>| match &*member.key {
                "temperature" | "top_p" => it.number() == Some(1.0),
                "top_k" => it.number().is_some_and(|it| it <= 0.0),
                _ => it.json() == b"null",
            };
            self.dropped.extend(member.source.filter(|it| !is_neutral(it)));
        }
    }

    /// Removes an effort of reasoning that has a name which the server would refuse.
    pub fn drop_unknown_effort(&mut self, path: &str) {
        const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
        let effort = self.get(path).and_then(as_text).filter(|_| !self.server.takes_any_effort);
        if effort.is_some_and(|it| !EFFORTS.contains(&&*it)) {
            self.drop_member(path);
        }
    }

    /// Sets the list at `path` to as many of `stops` as the server takes, of those that `can_be`.
    pub fn set_stops(
        &mut self,
        path: &'static str,
        stops: Value<'a>,
        can_be: fn(Value<'_>) -> bool,
    ) {
        let (mut list, mut room) = (b"[".to_vec(), self.server.most_stops);
        for stop in stops.children().chain(stops.string().map(|_| stops)) {
            if room > 0 && can_be(stop) {
                list.comma().raw(stop.json());
                room -= 1;
            } else {
                self.dropped.push(stop);
            }
        }
        self.take(path);
        if list.raw("]").len() > 2 {
            self.set(path, list);
        }
    }

    /// Shortens ids of users and caches that OpenAI would refuse. Different ones stay different.
    pub fn shorten_user(&mut self) {
        for path in ["user", "safety_identifier", "prompt_cache_key"] {
            let user = self.get(path).and_then(as_text).unwrap_or_default();
            if user.len() > self.server.longest_user {
                let short = quoted(&with_checksum(&user, &user));
                self.drop_member(path);
                self.set(path, short);
            }
        }
    }

    /// The body, and what was dropped from it.
    pub fn finish(mut self) -> (Vec<u8>, Vec<Value<'a>>) {
        self.drop_refused();
        for (at, member) in self.members.iter().enumerate() {
            let is_beside = |it: &&Member<'_>| it.outer == member.outer;
            if member.outer.is_empty() {
                self.out.key(&*member.key).raw(&member.json);
            } else if !self.members[..at].iter().any(|it| is_beside(&it)) {
                self.out.key(member.outer).raw("{");
                for inner in self.members.iter().filter(is_beside) {
                    self.out.key(&*inner.key).raw(&inner.json);
                }
                self.out.raw("}");
            }
        }
        self.out.raw("}");
        let left = self.settings.iter().filter(|(_, it)| it.json != b"false");
        self.dropped.extend(left.map(|(_, it)| it.source));
        if !self.is_own_api {
            self.dropped.extend(&self.conversation.unread);
        }
        self.written_marks.sort_unstable();
        let marks = self.conversation.cache_marks.iter();
        self.dropped.extend(marks.filter(|it| self.written_marks.binary_search(it).is_err()));
        (self.out, self.dropped)
    }

    /// A test of whether a value lies within one of the body's members at `keys`.
    pub fn is_within(&self, keys: &[&str]) -> impl Fn(Value<'a>) -> bool + use<'a> {
        let owners: SmallVec<[_; 4]> =
            keys.iter().filter_map(|it| self.conversation.source.get(it)).collect();
        move |value| owners.iter().any(|owner| owner.contains(value))
    }

    /// Within the client's own API, lists what tokenwire does not know in the members at `keys`,
    /// which are being written anew.
    pub fn drop_unread_within(&mut self, keys: &[&str]) {
        if self.is_own_api {
            let (is_within, conversation) = (self.is_within(keys), self.conversation);
            let unread = conversation.unread.iter().copied();
            let unwritten = unread.chain(conversation.format.map(|it| it.source));
            self.dropped.extend(unwritten.filter(|&it| is_within(it)));
        }
    }

    /// Splits off the system prompt: at most `most` system messages from the start, as one. Only
    /// a user's message can hold media, so one that has any ends the prompt.
    pub fn system_prompt<'m>(
        &self,
        messages: &'m [Message<'a>],
        most: usize,
    ) -> (Option<Message<'a>>, &'m [Message<'a>]) {
        let leading = messages.iter().take(most).take_while(|it| self.is_system(it));
        let (system, rest) = messages.split_at(leading.count());
        let blocks = system.iter().flat_map(|it| it.blocks.iter().copied()).collect();
        (system.first().map(|first| Message { blocks, ..first.clone() }), rest)
    }

    /// Whether `message` can be written in the operator's name.
    pub fn is_system(&self, message: &Message<'_>) -> bool {
        message.role.is_system()
            && (self.is_own_api || message.parts().all(|it| it.text().is_some()))
    }

    /// Notes that a cache mark has been written.
    pub fn wrote_mark(&mut self, mark: Value<'a>) {
        self.written_marks.push(mark);
    }

    /// Whether a cache mark goes to chat or Responses.
    pub fn takes_mark(&self, mark: Option<Value<'a>>) -> bool {
        mark.is_some_and(|mark| match self.server.cache_marks {
            CacheMarks::None => false,
            CacheMarks::AsGiven => mark.key().is("prompt_cache_breakpoint"),
            CacheMarks::Breakpoints => true,
        })
    }

    /// Closes a part of chat or Responses, with its cache mark.
    pub fn close_part(&mut self, mark: Option<Value<'a>>) {
        if let Some(mark) = mark.filter(|_| self.takes_mark(mark)) {
            let is_same = mark.key().is("prompt_cache_breakpoint");
            let json = if is_same { mark.json() } else { br#"{"mode":"explicit"}"# };
            self.out.key("prompt_cache_breakpoint").raw(json);
            self.wrote_mark(mark);
        }
        self.out.raw("}");
    }

    /// Copies a block that the target's writer has no form for, or refuses it.
    pub fn opaque(&mut self, block: &Block<'a>) -> Result<()> {
        if !self.is_own_api {
            let why = format!("the model should see it, and {} cannot carry it", self.api.title());
            return Err(RequestError::unsupported(block.source, &why));
        }
        self.out.comma().raw(block.source.json());
        Ok(())
    }

    /// Appends texts as one JSON string, with `separator` between them.
    pub fn joined<'t>(
        &mut self,
        preface: Option<&Text<'_>>,
        texts: impl Iterator<Item = &'t Text<'t>>,
        separator: &str,
    ) {
        self.out.raw("\"");
        preface.inspect(|it| _ = it.write(&mut self.out));
        for (position, text) in texts.enumerate() {
            text.write(self.out.raw(if position > 0 { separator } else { "" }));
        }
        self.out.raw("\"");
    }

    /// Appends the assistant's texts as one JSON string. Texts run on, unless one stands apart.
    pub fn run_on<'t>(&mut self, texts: impl Iterator<Item = (&'t Text<'t>, &'t Block<'t>)>) {
        let start = self.out.raw("\"").len();
        for (text, block) in texts.filter(|(text, _)| !text.is_empty()) {
            let gap = if block.is_apart && self.out.len() > start { "\\n\\n" } else { "" };
            text.write(self.out.raw(gap));
        }
        self.out.raw("\"");
    }

    /// Appends the URL of media that is not in a store of files.
    pub fn url(&mut self, location: &Location<'_>) {
        match location {
            Location::Url(url) | Location::FileId(url) => url.write_quoted(&mut self.out),
            Location::Inline { media_type, data } => {
                data.write(self.out.raw("\"data:").escaped(media_type).raw(";base64,")).raw("\"")
            }
        };
    }

    /// Appends OpenAI's members of a file.
    pub fn file(&mut self, location: &Location<'_>, name: Option<Value<'a>>) {
        self.out.key(match location {
            Location::Url(_) => "file_url",
            Location::Inline { .. } => "file_data",
            Location::FileId(_) => "file_id",
        });
        self.url(location);
        // OpenAI refuses a file's data without a name, and in Responses any other file with one.
        match (name, location) {
            (Some(name), Location::Url(_) | Location::FileId(_)) if self.api == Api::Responses => {
                self.dropped.push(name)
            }
            (Some(name), _) => _ = self.out.key("filename").raw(name.json()),
            (None, Location::Inline { .. }) => _ = self.out.key("filename").string("document.pdf"),
            (None, _) => {}
        }
    }

    /// The name under which the server knows a tool.
    pub fn tool_name<'n>(&mut self, name: &'n str) -> Cow<'n, str> {
        let known = if self.server.takes_any_name { name.into() } else { legal_name(name) };
        self.has_adapted_tools |= known != name;
        known
    }

    /// Appends the member `name` of a tool or a call.
    pub fn write_tool_name(&mut self, name: &str) {
        let name = self.tool_name(name);
        self.out.comma().raw(r#""name":"#).string(&*name);
    }

    /// Whether the server is offered custom tools as they are.
    pub fn has_custom_tools(&self) -> bool {
        self.server.custom_tools.contains(&self.api)
    }

    /// Whether the server is offered `tool` as a function.
    pub fn is_function(&mut self, tool: &Tool<'_>) -> bool {
        let is_function = tool.kind != ToolKind::Custom || !self.has_custom_tools();
        self.has_adapted_tools |=
            tool.within.is_some() || is_function && tool.kind != ToolKind::Function;
        is_function
    }

    /// The tools to offer and the choice among them. Most servers cannot restrict a choice to some
    /// tools, so such a server is offered only those.
    pub fn offer(&mut self) -> (Vec<&'a Tool<'a>>, Option<ToolChoice<'a>>) {
        let is_beyond_server = |choice: &&ToolChoice<'_>| match choice {
            ToolChoice::Allowed { .. } => !self.server.allowed_tools.contains(&self.api),
            ToolChoice::Tool(_) => !self.server.takes_named_choice,
            ToolChoice::Auto | ToolChoice::None | ToolChoice::Required => false,
        };
        let mut tools: Vec<_> = self.conversation.tools.iter().collect();
        let choice = self.conversation.tool_choice.as_ref().map(|(choice, _)| choice);
        let Some(narrow) = choice.filter(is_beyond_server) else {
            return (tools, choice.cloned());
        };
        let names = narrow.names().unwrap_or_default();
        self.dropped
            .extend(tools.extract_if(.., |it| !names.contains(&*it.name.text)).map(|it| it.source));
        (tools, ToolChoice::of_word(narrow.mode()))
    }

    /// Appends a schema as the server takes it.
    pub fn schema(&mut self, given: Value<'a>, reader: schema::Reader, is_parameters: bool) {
        if self.server.takes_any_schema {
            self.out.raw(given.json());
        } else {
            let listed = self.dropped.len();
            schema::write(given, reader, is_parameters, &mut self.out, &mut self.dropped);
            self.dropped.truncate(listed + MOST_LISTED);
        }
    }

    /// Appends a function's schema.
    pub fn parameters(&mut self, tool: &Tool<'a>, reader: schema::Reader) {
        match tool.schema() {
            _ if tool.kind == ToolKind::Custom => _ = self.out.raw(Tool::CUSTOM_PARAMETERS),
            Some(schema) => self.schema(schema, reader, true),
            None => _ = self.out.raw(Tool::NO_PARAMETERS),
        }
    }

    /// Whether the server is to enforce a function's schema. OpenAI can only for a closed one.
    pub fn is_strict(&mut self, tool: &Tool<'a>) -> bool {
        match (tool.strict, tool.schema()) {
            // A function is strict in Responses unless it says otherwise.
            (None, schema) => {
                self.conversation.api == Api::Responses
                    && schema.is_some_and(|it| is_closed(it) && schema::is_plain(it))
            }
            _ if !tool.is_strict() || self.server.takes_any_schema => tool.is_strict(),
            (_, None) => false,
            (_, Some(schema)) if self.can_enforce(schema) => true,
            (Some(strict), _) => {
                self.dropped.push(strict);
                false
            }
        }
    }

    /// Whether OpenAI can enforce a schema that the client wants enforced. Anthropic can do more.
    fn can_enforce(&self, given: Value<'a>) -> bool {
        is_closed(given) && (self.conversation.api != Api::Messages || schema::is_plain(given))
    }

    /// The JSON that `write` appends, kept apart from the body.
    pub fn apart(&mut self, write: impl FnOnce(&mut Self)) -> Vec<u8> {
        let body = std::mem::take(&mut self.out);
        write(self);
        std::mem::replace(&mut self.out, body)
    }

    /// Appends the members of a schema for the answer, as OpenAI takes them.
    pub fn answer_schema(&mut self, format: &Format<'a>, schema: Value<'a>) {
        let name = format.name.and_then(Value::string).map(|it| it.decode());
        self.out.key("name").string(&*legal_name(name.as_deref().unwrap_or(Format::DEFAULT_NAME)));
        self.out.key("schema");
        self.schema(schema, schema::Reader::OpenAi, false);
        format.description.inspect(|it| _ = self.out.key("description").raw(it.json()));
        // Messages always enforces a schema, but OpenAI refuses `strict` for an open one.
        let is_strict = match format.is_strict {
            Some(true) if !self.server.takes_any_schema && !self.can_enforce(schema) => {
                self.dropped.extend(schema.parent().and_then(|it| it.get("strict")));
                false
            }
            Some(is_strict) => is_strict,
            None => self.conversation.api == Api::Messages && self.can_enforce(schema),
        };
        if is_strict || format.is_strict.is_some() || self.api == Api::Responses {
            self.out.key("strict").raw(if is_strict { "true" } else { "false" });
        }
    }

    /// The id of each call as the server takes it, by the call's number. An id depends only on the
    /// calls before it, so it is the same in every later request and prompt caches keep working.
    pub fn call_ids(&self) -> Vec<Cow<'a, str>> {
        let blocks = self.conversation.turns.iter().flat_map(|turn| &turn.blocks);
        let mut used = HashSet::with_capacity(self.conversation.calls);
        let id = |block: &'a Block<'a>| {
            let Content::Call(call) = &block.content else { return None };
            let legal = match &*call.id.text {
                "" => format!("call_{}", call.number).into(),
                id if self.server.takes_any_name => return Some(id.into()),
                id if self.api == Api::Messages => legal_name(id),
                id if id.len() > LONGEST_NAME => with_checksum(id, id).into(),
                id => id.into(),
            };
            let mut id = legal.clone();
            while !used.insert(id.clone()) {
                id = with_checksum(&legal, &format!("{id} {}", used.len())).into();
            }
            Some(id)
        };
        let mut ids = Vec::with_capacity(self.conversation.calls);
        ids.extend(blocks.filter_map(id));
        ids
    }

    /// Whether the server is shown this reasoning as text, with no signature.
    pub fn takes_as_text(&self, reasoning: &Reasoning<'_>) -> bool {
        self.server.takes_unsigned_reasoning && !reasoning.text.is_empty()
    }

    /// The edits that keep envelopes from an upstream of the client's own API. `write` appends
    /// reasoning in that API's form, and says whether the upstream takes it.
    pub fn open_envelopes(&mut self, write: fn(&mut Self, &Reasoning<'a>) -> bool) -> Edits<'a> {
        let (mut edits, body) = (Edits::new(), std::mem::take(&mut self.out));
        for block in self.conversation.turns.iter().flat_map(|turn| &turn.blocks) {
            let Content::Reasoning(reasoning) = &block.content else { continue };
            // An API's owner refuses reasoning that it can neither check nor look up.
            let is_unknown = !reasoning.signature.is_signed() && reasoning.signature.id.is_empty();
            if reasoning.was_enveloped || (is_unknown && self.server.owns.is_some()) {
                reasoning.sources.iter().for_each(|&it| _ = edits.entry(it).or_default());
                self.out = edits.remove(&reasoning.sources[0]).unwrap_or_default();
                if !write(self, reasoning) {
                    self.dropped.extend(&reasoning.sources);
                }
                edits.insert(reasoning.sources[0], std::mem::take(&mut self.out));
            }
        }
        self.out = body;
        edits
    }

    /// Adds the edits that give the owner of the client's API ids, names and schemas that it takes.
    pub fn fit_to_owner(&mut self, reader: schema::Reader, edits: &mut Edits<'a>) {
        let (ids, conversation) = (self.call_ids(), self.conversation);
        let mut names: Vec<_> = conversation.tools.iter().map(|it| &it.name).collect();
        for block in conversation.turns.iter().flat_map(|turn| &turn.blocks) {
            let (number, id) = match &block.content {
                Content::Call(call) => {
                    names.push(&call.name);
                    (call.number, &call.id)
                }
                Content::Result(result) => (result.call.unwrap_or(usize::MAX), &result.id),
                _ => continue,
            };
            if let Some((new, source)) = ids.get(number).filter(|it| **it != id.text).zip(id.source)
            {
                edits.insert(source, quoted(new));
            }
        }
        match &conversation.tool_choice {
            Some((ToolChoice::Tool(name), _)) => names.push(name),
            Some((ToolChoice::Allowed { names: allowed, .. }, _)) => names.extend(allowed),
            _ => {}
        }
        // Anthropic takes longer names than OpenAI, and its blocks refer to tools in more places.
        for name in names.into_iter().filter(|_| reader == schema::Reader::OpenAi) {
            if let (Some(source), Cow::Owned(new)) = (name.source, self.tool_name(&name.text)) {
                edits.insert(source, quoted(&new));
            }
        }
        for schema in conversation.tools.iter().filter_map(|it| it.parameters) {
            edits.insert(schema, self.apart(|it| it.schema(schema, reader, true)));
        }
    }

    /// Copies the members at `keys` with `edits` made.
    pub fn copy(&mut self, keys: &[&str], edits: &Edits<'a>) {
        for key in keys {
            if let Some(value) =
                self.conversation.source.children().filter(|it| it.key().is(key)).last()
            {
                value.write_edited(edits, self.out.key(key));
            }
        }
        self.written_marks.extend(&self.conversation.cache_marks);
        self.settings = Settings::default();
    }
}
