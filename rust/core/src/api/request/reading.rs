//! What the readers of all APIs share while they build a conversation.

use std::borrow::Cow;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{Field, Result, SettingRow, expect};
use crate::model::conversation::{
    Arguments, Block, Call, Content, Conversation, Format, Location, Media, MediaKind, Name,
    RequestError, Role, Settings, Text, Tool, ToolChoice, ToolResult, Turn,
};
use crate::model::event::Api;
use crate::syntax::json::{Kind, Value};
use crate::{Limit, Limits};

/// Claude Code starts its system prompt with this line, which changes and so defeats prompt caches.
const BILLING_LINE: &str = "x-anthropic-billing-header:";

/// The calls that have one id, in the latest turn that used it.
#[derive(Default)]
struct Waiting {
    turn: usize,
    numbers: SmallVec<[usize; 2]>,
    answered: usize,
    /// How many calls had been made when the last of these was answered.
    calls_then: usize,
}

/// A conversation under construction.
pub struct Reading<'a> {
    pub conversation: Conversation<'a>,
    /// The request offers a tool that its API's server would run.
    pub has_built_in_tools: bool,
    tool_positions: HashMap<Cow<'a, str>, usize>,
    waiting: HashMap<Cow<'a, str>, Waiting>,
    counts: [usize; 3],
    limits: Limits,
}

impl<'a> Reading<'a> {
    pub fn new(api: Api, source: Value<'a>, limits: Limits) -> Self {
        let conversation = Conversation {
            api,
            source,
            turns: Vec::new(),
            calls: 0,
            tools: Vec::new(),
            tool_choice: None,
            has_legacy_functions: false,
            settings: Settings::default(),
            format: None,
            unread: Vec::new(),
            cache_marks: Vec::new(),
            refusal: None,
        };
        let (tool_positions, waiting) = Default::default();
        Self {
            conversation,
            has_built_in_tools: false,
            tool_positions,
            waiting,
            counts: [0; 3],
            limits,
        }
    }

    /// Makes room for a list of messages, of which an agent's have a call in every other one.
    pub fn reserve(&mut self, messages: Value<'a>) {
        let count = messages.children().take(self.limits.get(Limit::RequestMessages)).count();
        self.conversation.turns.reserve(count + 1);
        self.waiting.reserve(if count > 8 { count * 2 / 3 } else { 0 });
    }

    /// Counts `value` as one more tool, message or block.
    #[inline]
    pub fn count(&mut self, limit: Limit, value: Value<'a>) -> Result<()> {
        let count = &mut self.counts[limit as usize - Limit::RequestTools as usize];
        *count += 1;
        match self.limits.get(limit) {
            most if *count > most => {
                let (name, things) = (limit.name(), &limit.name()["request_".len()..]);
                let fault =
                    format!("is too many: a request may have at most {most} {things} ({name})");
                Err(RequestError::new(&value.path(), &fault))
            }
            _ => Ok(()),
        }
    }

    /// The members of an object that have these keys. Any other is a setting that stays behind.
    #[inline(always)]
    pub fn fields<const N: usize>(
        &mut self,
        owner: Value<'a>,
        keys: [&'static str; N],
    ) -> Result<[Field<'a>; N]> {
        let mut fields = [Field { owner, key: "", value: None }; N];
        for at in 0..N {
            fields[at].key = keys[at];
        }
        // Plain loops let the compiler compare each key as a constant.
        'members: for member in expect(owner, Kind::Object)?.children() {
            let key = member.key().bytes();
            for at in 0..N {
                if *key == *keys[at].as_bytes() {
                    fields[at].value = (member.kind() != Kind::Null).then_some(member);
                    continue 'members;
                }
            }
            self.leave(member);
        }
        Ok(fields)
    }

    /// Notes a value that only the client's own API has a place for, unless it says nothing.
    pub fn leave(&mut self, value: Value<'a>) {
        if !matches!(value.json(), b"null" | b"[]") {
            self.conversation.unread.push(value);
        }
    }

    /// Notes why only an upstream of the client's own API can take the request.
    pub fn refuse_elsewhere(&mut self, error: impl FnOnce() -> RequestError) {
        self.conversation.refusal.get_or_insert_with(error);
    }

    /// Notes that `value` refers to what an upstream has stored.
    pub fn needs_stored_state(&mut self, value: Value<'a>) {
        let why = "it needs state that only an upstream of the client's own API stores";
        self.refuse_elsewhere(|| RequestError::unsupported(value, why));
    }

    /// Reads the settings that `table` names. `others` are the paths that the caller reads itself.
    pub fn settings(&mut self, table: &[SettingRow], others: &[&str]) -> Result<()> {
        self.settings_within(self.conversation.source, "", table, others)
    }

    fn settings_within(
        &mut self,
        owner: Value<'a>,
        outer: &str,
        table: &[SettingRow],
        others: &[&str],
    ) -> Result<()> {
        for member in owner.children().filter(|it| it.kind() != Kind::Null) {
            let key = member.key().decode();
            let is_here = |path: &str| match outer {
                "" => path == key && !path.contains('.'),
                _ => path.split_once('.') == Some((outer, &key)),
            };
            let is_within =
                |path: &str| path.strip_prefix(&*key).is_some_and(|it| it.starts_with('.'));
            let mut paths = table.iter().map(|row| row.1).chain(others.iter().copied());
            if others.iter().any(|it| is_here(it)) {
                continue;
            }
            if let Some(&(setting, _, kind)) = table.iter().find(|row| is_here(row.1)) {
                self.conversation.settings.set(setting, expect(member, kind)?.json(), member);
            } else if outer.is_empty() && paths.any(is_within) {
                self.settings_within(expect(member, Kind::Object)?, &key, table, others)?;
            } else {
                self.leave(member);
            }
        }
        Ok(())
    }

    /// Refuses `n` in an API whose answers have one choice.
    pub fn one_choice(&self) -> Result<()> {
        match self.conversation.source.get("n") {
            Some(n) if n.number() != Some(1.0) => Err(super::one_choice(self.conversation.api)),
            _ => Ok(()),
        }
    }

    /// Reads OpenAI's members of a schema for the answer.
    pub fn schema_format(&mut self, holder: Value<'a>, source: Value<'a>) -> Result<()> {
        let [_, name, schema, description, strict] =
            self.fields(holder, ["type", "name", "schema", "description", "strict"])?;
        self.conversation.format = Some(Format {
            schema: Some(schema.required(Kind::Object)?),
            name: name.optional(Kind::String)?.filter(|it| !it.is_unset()),
            description: description.optional(Kind::String)?,
            is_strict: strict.flag()?,
            source,
        });
        Ok(())
    }

    /// Reads a demand for any JSON object.
    pub fn object_format(&mut self, source: Value<'a>) -> Result<()> {
        self.fields(source, ["type"])?;
        let format =
            Format { schema: None, name: None, description: None, is_strict: None, source };
        self.conversation.format = Some(format);
        Ok(())
    }

    /// Registers a cache mark.
    pub fn cache_mark(&mut self, mark: Field<'a>) -> Result<Option<Value<'a>>> {
        let mark = mark.optional(Kind::Object)?;
        self.conversation.cache_marks.extend(mark);
        Ok(mark)
    }

    /// Adds a tool. Of two with one name, a model can call only the first.
    pub fn add_tool(&mut self, tool: Tool<'a>) -> Result<()> {
        self.count(Limit::RequestTools, tool.source)?;
        let tools = &mut self.conversation.tools;
        match *self.tool_positions.entry(tool.name.text.clone()).or_insert(tools.len()) {
            position if position == tools.len() => tools.push(tool),
            position if tools[position].source.json() == tool.source.json() => {}
            _ => self.leave(tool.source),
        }
        Ok(())
    }

    /// Notes a tool that a vendor's server runs. Agents offer one in every request, so it is only a
    /// setting that stays behind.
    pub fn add_built_in_tool(&mut self, tool: Value<'a>) -> Result<()> {
        self.has_built_in_tools = true;
        self.leave(tool);
        self.count(Limit::RequestTools, tool)
    }

    pub fn has_tool(&self, name: &str) -> bool {
        self.tool_positions.contains_key(name)
    }

    /// Sets the choice of tools, once they have all been added.
    pub fn choose(&mut self, choice: ToolChoice<'a>, source: Value<'a>) -> Result<()> {
        let is_known = |name: &Name<'_>| self.has_tool(&name.text);
        let can_be_met = match &choice {
            ToolChoice::Tool(name) => is_known(name),
            ToolChoice::Allowed { is_required: true, names } => names.iter().any(is_known),
            choice => !choice.is_forced() || !self.conversation.tools.is_empty(),
        };
        match choice {
            _ if can_be_met => self.conversation.tool_choice = Some((choice, source)),
            _ if self.has_built_in_tools || self.conversation.refusal.is_some() => {
                self.demands_built_in_tool(source);
            }
            ToolChoice::Tool(name) if !self.conversation.tools.is_empty() => {
                let name = crate::excerpt(name.text.as_bytes());
                let fault = format!("must be for a function in tools, not {name}");
                return Err(RequestError::new(&source.path(), &fault));
            }
            _ => return Err(RequestError::new(&source.path(), "needs tools that it can choose")),
        }
        Ok(())
    }

    /// Notes that `choice` can be met only by a tool that a vendor's server runs.
    pub fn demands_built_in_tool(&mut self, choice: Value<'a>) {
        self.leave(choice);
        let why = "it demands a tool that only a server of the client's own API can run";
        self.refuse_elsewhere(|| RequestError::unsupported(choice, why));
    }

    /// Adds a turn.
    #[inline]
    pub fn say(&mut self, role: Role, mut blocks: Vec<Block<'a>>, source: Value<'a>) {
        if role.is_system() {
            blocks.retain_mut(|block| match &mut block.content {
                Content::Text(text) if text.starts_with(BILLING_LINE) => {
                    *text = after_billing_line(&text.decode()).to_owned().into();
                    !text.is_empty()
                }
                _ => true,
            });
        }
        // A system message with only settings says nothing.
        if !(role.is_system() && blocks.is_empty()) || self.conversation.api == Api::Chat {
            self.conversation.turns.push(Turn { role, blocks, source });
        }
    }

    /// Takes the blocks of the last turn if it is the assistant's, so that more can join them.
    pub fn reopen_assistant(&mut self, source: Value<'a>) -> (Vec<Block<'a>>, Value<'a>) {
        let turn = self.conversation.turns.pop_if(|it| it.role == Role::Assistant);
        turn.map_or((Vec::new(), source), |it| (it.blocks, it.source))
    }

    /// A call of the turn that will be added next.
    pub fn call(&mut self, id: Name<'a>, name: Name<'a>, arguments: Arguments<'a>) -> Content<'a> {
        let (turn, number) = (self.conversation.turns.len(), self.conversation.calls);
        self.conversation.calls += 1;
        let waiting = self.waiting.entry(id.text.clone()).or_default();
        if waiting.turn != turn {
            *waiting = Waiting { turn, ..Waiting::default() };
        }
        waiting.numbers.push(number);
        Content::Call(Call { number, id, name, arguments })
    }

    /// The block of a result, paired with its call. It takes over a cache mark from within.
    pub fn result(&mut self, mut result: ToolResult<'a>, source: Value<'a>) -> Block<'a> {
        let calls = self.conversation.calls;
        if let Some(waiting) = self.waiting.get_mut(&*result.id.text) {
            if let Some(&number) = waiting.numbers.get(waiting.answered) {
                (result.call, waiting.calls_then) = (Some(number), calls);
                waiting.answered += 1;
            } else if waiting.calls_then == calls && !result.id.text.is_empty() {
                // More output for a call joins the first, unless the model has spoken since.
                let last = self.conversation.turns.last();
                let has_spoken = last.is_some_and(|it| it.role == Role::Assistant);
                waiting.calls_then = if has_spoken { 0 } else { calls };
                result.call = waiting.numbers.last().copied().filter(|_| !has_spoken);
            }
        }
        let cache_mark = result.blocks.iter_mut().filter_map(|it| it.cache_mark.take()).last();
        Block { cache_mark, ..Block::new(Content::Result(result), source) }
    }

    /// What a vendor's own tool did, as text that any model can read. One that holds pictures or
    /// other bytes is opaque.
    pub fn record(&mut self, source: Value<'a>) -> Block<'a> {
        let kind = source.get("type").and_then(Value::string).unwrap_or_default();
        let mut text = format!("[{}]", kind.decode());
        let listed = self.conversation.unread.len();
        let is_text = self.describe(source, &mut text);
        self.conversation.unread.truncate(listed + super::MOST_LISTED);
        let content = if is_text { Content::Text(text.into()) } else { Content::Opaque };
        Block { is_apart: true, ..Block::new(content, source) }
    }

    fn describe(&mut self, owner: Value<'a>, text: &mut String) -> bool {
        const BYTES: [&str; 5] =
            ["base64", "image", "input_image", "computer_screenshot", "image_generation_call"];
        if owner.get("type").is_some_and(|kind| BYTES.iter().any(|it| kind.is(it))) {
            return false;
        }
        owner.children().all(|child| {
            match (&*child.key().decode(), child.string()) {
                _ if child.is_unset() => {}
                ("type" | "id" | "call_id" | "tool_use_id" | "caller" | "fingerprint", _) => {}
                ("status", _) if child.is("completed") => {}
                (key, _) if key == "cache_control" || key.starts_with("encrypted_") => {
                    self.leave(child);
                }
                // What the model itself wrote keeps every member.
                (key @ ("input" | "arguments" | "action" | "operation"), None) => {
                    let mut json = Vec::new();
                    child.write_compact(&mut json);
                    text.extend(["\n", key, ": ", &String::from_utf8_lossy(&json)]);
                }
                _ if child.children().next().is_some() => return self.describe(child, text),
                (key, string) => {
                    let value =
                        string.map_or(String::from_utf8_lossy(child.json()), |it| it.decode());
                    text.extend(["\n", key, if key.is_empty() { "- " } else { ": " }, &value]);
                }
            }
            true
        })
    }
}

/// What follows the line's `key=value;` pairs. A proxy may have joined the prompt to it with no gap.
fn after_billing_line(text: &str) -> &str {
    let mut rest = &text[BILLING_LINE.len()..];
    loop {
        rest = rest.trim_start_matches([' ', ';']);
        let end = rest.find(|it: char| it == ';' || it.is_whitespace()).unwrap_or(rest.len());
        if !rest[..end].contains('=') {
            return rest.trim_start();
        }
        rest = &rest[end..];
    }
}

/// Media at a URL, which may be a `data:` URL that holds its bytes.
pub fn media_at<'a>(kind: MediaKind, url: Field<'a>) -> Result<Media<'a>> {
    let url = url.string()?;
    let inline = |text: Cow<'a, str>| {
        let (head, _) = text.strip_prefix("data:")?.split_once(',')?;
        let (start, head) = ("data:,".len() + head.len(), head.to_ascii_lowercase());
        let media_type = head.strip_suffix(";base64")?.split(';').next()?.to_owned();
        let data = match text {
            Cow::Borrowed(text) => Text::from(&text[start..]),
            Cow::Owned(text) => Text::from(text[start..].to_owned()),
        };
        Some(Location::Inline { media_type, data })
    };
    let location = inline(url.decode()).unwrap_or(Location::Url(Text::Escaped(url)));
    Ok(Media { kind, location, name: None, detail: None })
}

/// A file as chat and Responses give it, from its `file_data`, `file_id`, `file_url` and `filename`.
pub fn file<'a>([data, id, url, name]: [Field<'a>; 4]) -> Result<Media<'a>> {
    let name = name.optional(Kind::String)?;
    let is_set = |field: Field<'_>| field.value.is_some_and(|it| !it.is_unset());
    let location = if is_set(url) {
        media_at(MediaKind::File, url)?.location
    } else if is_set(id) {
        Location::FileId(id.text()?)
    } else if data.text()?.starts_with("data:") {
        media_at(MediaKind::File, data)?.location
    } else {
        let name = name.and_then(Value::string).unwrap_or_default().decode();
        let media_type = mime_guess::from_path(&*name).first_raw().unwrap_or("application/pdf");
        Location::Inline { media_type: media_type.into(), data: data.text()? }
    };
    Ok(Media { kind: MediaKind::File, location, name, detail: None })
}

/// A sound as chat gives it: an object with its `data` and its `format`.
pub fn sound(audio: Field<'_>) -> Result<Media<'_>> {
    let audio = audio.required(Kind::Object)?;
    let media_type = match &*Field::of(audio, "format").name()?.text {
        "mp3" => "audio/mpeg".into(),
        format => format!("audio/{format}"),
    };
    let location = Location::Inline { media_type, data: Field::of(audio, "data").text()? };
    Ok(Media { kind: MediaKind::Audio, location, name: None, detail: None })
}
