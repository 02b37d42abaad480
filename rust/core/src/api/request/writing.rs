//! What the writers of all APIs share while they write a conversation for an upstream.

use std::borrow::Cow;
use std::collections::HashSet;

use super::{CacheMarks, Result, Server, SettingRow, Target, schema};
use crate::model::conversation::{
    Block, Content, Conversation, Format, LONGEST_NAME, Location, Reasoning, RequestError, Setting,
    Settings, Text, Tool, ToolChoice, ToolKind, is_closed, legal_name, with_checksum,
};
use crate::model::event::Api;
use crate::syntax::json::{Edits, Value, quoted, write::Json};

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
    members: Vec<Member<'a>>,
    written_marks: Vec<Value<'a>>,
}

impl<'a> Writing<'a> {
    pub fn new(conversation: &'a Conversation<'a>, target: &Target<'a>) -> Self {
        let is_own_api = target.api == conversation.api;
        let mut out = Vec::with_capacity(conversation.source.json().len() * 9 / 8 + 256);
        out.push(b'{');
        let mut writing = Self {
            conversation,
            api: target.api,
            server: target.server.unwrap_or(&Server::ANY),
            is_own_api,
            out,
            settings: conversation.settings.clone(),
            has_adapted_tools: false,
            dropped: Vec::new(),
            members: Vec::new(),
            written_marks: Vec::new(),
        };
        if let Some(model) = target.model {
            writing.set("model", quoted(model));
        }
        writing
    }

    /// Makes members of the settings that `table` names. Within the client's own API the members
    /// are instead those of the request, but for the `rewritten` ones.
    pub fn take_settings(&mut self, table: &[SettingRow], rewritten: &[&str]) {
        let renamed = self.members.pop();
        if self.is_own_api {
            self.settings = Settings::default();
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
        if let Some(model) = renamed {
            self.set("model", model.json);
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
        crate::syntax::json::Reader::trusted(self.get(path)?).float().ok()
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

    /// Shortens ids of users that OpenAI would refuse. Each user still has one of their own.
    pub fn shorten_user(&mut self) {
        for path in ["user", "safety_identifier"] {
            let user = self.get(path).map(crate::syntax::json::text).unwrap_or_default();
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

    /// Lists what tokenwire does not know within `keys`, which are being written anew.
    pub fn drop_unread_within(&mut self, keys: &[&str]) {
        let owners: Vec<_> =
            keys.iter().filter_map(|it| self.conversation.source.get(it)).collect();
        let unread = self.conversation.unread.iter();
        self.dropped.extend(unread.filter(|&&it| owners.iter().any(|owner| owner.contains(it))));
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
    pub fn file(&mut self, location: &Location<'_>, name: Option<Value<'_>>) {
        self.out.key(match location {
            Location::Url(_) => "file_url",
            Location::Inline { .. } => "file_data",
            Location::FileId(_) => "file_id",
        });
        self.url(location);
        // OpenAI refuses a file's data without a name.
        match (name, location) {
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
        self.out.key("name").string(&*name);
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
        let can_restrict = self.server.allowed_tools.contains(&self.api);
        let mut tools: Vec<_> = self.conversation.tools.iter().collect();
        let choice = self.conversation.tool_choice.as_ref().map(|(choice, _)| choice);
        let Some(allowed @ ToolChoice::Allowed { .. }) = choice.filter(|_| !can_restrict) else {
            return (tools, choice.cloned());
        };
        let names = allowed.names().unwrap_or_default();
        self.dropped
            .extend(tools.extract_if(.., |it| !names.contains(&*it.name.text)).map(|it| it.source));
        (tools, ToolChoice::of_word(allowed.mode()))
    }

    /// Appends a schema as the server takes it. Returns whether all of it is still enforced.
    pub fn schema(
        &mut self,
        given: Value<'a>,
        reader: schema::Reader,
        is_parameters: bool,
    ) -> bool {
        if self.server.takes_any_schema {
            self.out.raw(given.json());
            return true;
        }
        let before = self.dropped.len();
        schema::write(given, reader, is_parameters, &mut self.out, &mut self.dropped);
        // Paths grow with a schema's depth, so listing them all would not be linear.
        self.dropped.truncate(before + 8);
        self.dropped.len() == before
    }

    /// Appends a function's schema. Returns whether all of it is still enforced.
    pub fn parameters(&mut self, tool: &Tool<'a>, reader: schema::Reader) -> bool {
        match tool.parameters.filter(|it| !it.is_unset()) {
            _ if tool.kind == ToolKind::Custom => _ = self.out.raw(Tool::CUSTOM_PARAMETERS),
            Some(schema) => return self.schema(schema, reader, true),
            None => _ = self.out.raw(Tool::NO_PARAMETERS),
        }
        true
    }

    /// Whether OpenAI is to enforce a function's schema, which it can only for a closed one.
    pub fn is_strict(&mut self, tool: &Tool<'a>) -> bool {
        let can_be = || self.server.takes_any_schema || tool.parameters.is_none_or(is_closed);
        match tool.strict {
            // A function is strict in Responses unless it says otherwise.
            None => {
                self.conversation.api == Api::Responses && tool.parameters.is_some_and(is_closed)
            }
            Some(_) if !tool.is_strict() || can_be() => tool.is_strict(),
            Some(strict) => {
                self.dropped.push(strict);
                false
            }
        }
    }

    /// The members of a schema for the answer, as OpenAI takes them.
    pub fn schema_members(
        &mut self,
        format: &Format<'a>,
        schema: Value<'a>,
        is_strict: Option<bool>,
    ) -> Vec<u8> {
        let body = std::mem::take(&mut self.out);
        let name = format.name.and_then(Value::string).map(|it| it.decode());
        self.out.key("name").string(&*legal_name(name.as_deref().unwrap_or(Format::DEFAULT_NAME)));
        self.out.key("schema");
        self.schema(schema, schema::Reader::OpenAi, false);
        format.description.inspect(|it| _ = self.out.key("description").raw(it.json()));
        is_strict.inspect(|it| _ = self.out.key("strict").raw(it.to_string()));
        std::mem::replace(&mut self.out, body)
    }

    /// The id of each call as the server takes it, by the call's number. An id depends only on the
    /// calls before it, so it is the same in every later request and prompt caches keep working.
    pub fn call_ids(&self) -> Vec<Cow<'a, str>> {
        let blocks = self.conversation.turns.iter().flat_map(|turn| &turn.blocks);
        let mut used = HashSet::with_capacity(self.conversation.calls);
        let id = |block: &'a Block<'a>| {
            let Content::Call(call) = &block.content else { return None };
            let legal = match &*call.id.text {
                "" => return Some(format!("call_{}", call.number).into()),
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
        blocks.filter_map(id).collect()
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
            if reasoning.was_enveloped {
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
        let body = std::mem::take(&mut self.out);
        for schema in conversation.tools.iter().filter_map(|it| it.parameters) {
            self.schema(schema, reader, true);
            edits.insert(schema, std::mem::take(&mut self.out));
        }
        self.out = body;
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
    }
}
