//! A turn that is a run of messages, as in harmony. Each header sends its body to the reasoning, to
//! the content or to a call.
//!
//! The prompt has already begun the first header. Text that cannot be a part of a header starts the
//! body, so a model that ignores the format loses nothing.

use super::answer::Answer;
use super::count::ReasoningCount;
use super::emitter::Emitter;
use super::input::{Decided, End, Input};
use super::options::Parsers;
use super::pattern::{self, is_space};
use super::table::{Channel, MessageFormat, NO_CALLS, ToolFormat};
use crate::model::event::Block;
use crate::tokens::classes::ByteSet;

/// What a header has said so far.
#[derive(Clone, Debug, Default)]
struct Header {
    channel: Option<Channel>,
    recipient: String,
    has_parts: bool,
}

#[derive(Clone, Debug)]
enum Place {
    InHeader(Header),
    InBody(Channel),
}

#[derive(Clone, Debug)]
pub(super) struct Router {
    format: &'static MessageFormat,
    /// The bytes with which the end of a body can start.
    special: ByteSet,
    place: Place,
    /// Whether there has been any reasoning, and any content. A line feed joins them to the next.
    has_text: [bool; 2],
    needs_joining: bool,
}

impl Header {
    /// Consumes one of `parts`, and says whether there was one.
    fn read(&mut self, parts: &[(&str, Option<Channel>)], input: &mut Input<'_>) -> Decided<bool> {
        for &(pattern, channel) in parts {
            if let Some(holes) = input.eat(&[pattern])? {
                (self.channel, self.has_parts) = (channel.or(self.channel), true);
                if !holes.name.is_empty() {
                    holes.name.clone_into(&mut self.recipient);
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Consumes any part but the last. A marker that begins a header is always one, even if nothing
    /// that belongs there follows it, since it would otherwise end the body that it had begun.
    fn read_part(&mut self, format: &MessageFormat, input: &mut Input<'_>) -> Decided<bool> {
        let has_part = self.read(format.header, input)? || input.eat(format.start)?.is_some();
        self.has_parts |= has_part;
        Ok(has_part)
    }

    /// Where the body goes, and for a call the name of its tool.
    fn route(&self, format: &MessageFormat, parsers: &Parsers) -> (Channel, &str) {
        let (recipient, channel) = (&*self.recipient, self.channel.unwrap_or(Channel::Content));
        match format.recipients.iter().find(|known| known.0 == recipient) {
            Some(known) => (known.1.unwrap_or(channel), ""),
            None if recipient.is_empty() => (channel, ""),
            None => match recipient.strip_prefix(format.function_prefix) {
                Some(name) => (Channel::Calls, name),
                None if parsers.functions.has(recipient) => (Channel::Calls, recipient),
                // What the model says to a built-in tool is not meant for the client.
                None => (Channel::Reasoning, ""),
            },
        }
    }
}

/// The format of the calls within the body of a message.
pub(super) fn calls_in(channel: Channel, parsers: &Parsers) -> &'static ToolFormat {
    if parsers.tools.messages.is_some() == (channel == Channel::Calls) {
        parsers.tools
    } else {
        &NO_CALLS
    }
}

impl Router {
    pub fn new(
        format: &'static MessageFormat,
        parsers: &Parsers,
        prompt_end: Option<&str>,
        count: &mut ReasoningCount,
    ) -> Self {
        let channel = prompt_end.and_then(|prompt| channel_begun_by(prompt, format, parsers));
        if channel == Some(Channel::Reasoning) {
            count.start();
        }
        Self {
            format,
            special: pattern::first_bytes(format.end.iter().chain(format.start)),
            place: channel.map_or(Place::InHeader(Header::default()), Place::InBody),
            has_text: [false; 2],
            needs_joining: false,
        }
    }

    /// The block that text goes to as it is, and the bytes that it must not have for that.
    pub fn passage(&self, answer: &Answer) -> Option<(Block, ByteSet)> {
        match self.place {
            Place::InHeader(_) => None,
            Place::InBody(_) if self.needs_joining => None,
            Place::InBody(Channel::Reasoning) => Some((Block::Reasoning, self.special)),
            Place::InBody(_) => {
                answer.passage().map(|(block, bytes)| (block, bytes.union(self.special)))
            }
        }
    }

    pub fn step(
        &mut self,
        input: &mut Input<'_>,
        answer: &mut Answer,
        count: &mut ReasoningCount,
        out: &mut Emitter<'_>,
    ) -> Decided<()> {
        let format = self.format;
        match &mut self.place {
            Place::InHeader(_) if is_space(input.first()) => _ = input.take(1),
            Place::InHeader(header) => {
                if header.recipient.is_empty() && is_before_calls(*input, format, out.parsers)? {
                    header.channel = Some(Channel::Calls);
                }
                if header.read(format.body, input)? {
                    self.start_body(answer, count, out);
                } else if input.eat(format.end)?.is_some() {
                    *header = Header::default();
                } else if !header.read_part(format, input)? {
                    if is_cut_markup(*input, format, header) {
                        input.take(input.text.len());
                    } else {
                        self.start_body(answer, count, out);
                    }
                }
            }
            &mut Place::InBody(channel) => {
                let mut text = input.take_until(&self.special);
                if text.is_empty() {
                    if input.eat(format.end)?.is_some() || input.has(format.start)? {
                        self.end_body(channel, answer, count, out);
                        return Ok(());
                    }
                    text = input.take_character();
                }
                let joint = if std::mem::take(&mut self.needs_joining) { "\n" } else { "" };
                if channel == Channel::Reasoning {
                    [joint, text].into_iter().for_each(|text| out.text(Block::Reasoning, text));
                } else {
                    out.content(joint);
                    answer.push(text, out);
                }
            }
        }
        Ok(())
    }

    fn start_body(
        &mut self,
        answer: &mut Answer,
        count: &mut ReasoningCount,
        out: &mut Emitter<'_>,
    ) {
        let Place::InHeader(header) = &self.place else { return };
        let (channel, name) = header.route(self.format, out.parsers);
        if channel == Channel::Reasoning {
            count.start();
        } else {
            answer.restart(calls_in(channel, out.parsers), out.parsers);
            answer.address_to(name, out);
        }
        let has_text = self.has_text.get_mut(channel as usize);
        self.needs_joining = has_text.is_some_and(|has_text| std::mem::replace(has_text, true));
        self.place = Place::InBody(channel);
    }

    fn end_body(
        &mut self,
        channel: Channel,
        answer: &mut Answer,
        count: &mut ReasoningCount,
        out: &mut Emitter<'_>,
    ) {
        match channel {
            Channel::Reasoning => out.close(Block::Reasoning),
            _ => answer.finish(End::Natural, out),
        }
        count.stop(count.now);
        self.place = Place::InHeader(Header::default());
    }
}

/// Whether the header ends here, and the body starts as only one that is made of calls does.
fn is_before_calls(input: Input<'_>, format: &MessageFormat, parsers: &Parsers) -> Decided<bool> {
    let openers = calls_in(Channel::Calls, parsers).section.open;
    for &(pattern, _) in format.body.iter().filter(|_| !openers.is_empty()) {
        if let Some(found) = input.find(&[pattern])? {
            return found.rest.after_space().has(openers);
        }
    }
    Ok(false)
}

/// Whether the text has ended within a header. A lone word is more likely a whole answer.
fn is_cut_markup(input: Input<'_>, format: &MessageFormat, header: &Header) -> bool {
    let patterns: Vec<_> = format.patterns().collect();
    let is_marker = input.text.starts_with("<|") || (input.first() == b'<' && header.has_parts);
    let is_recipient = input.text.starts_with("to=");
    let is_in_header =
        !header.recipient.is_empty() || (header.has_parts && !input.end.is_natural());
    (is_marker || is_recipient || is_in_header) && input.cut_within(&patterns).is_some()
}

/// The channel of the message in whose body the prompt ends, if it does.
fn channel_begun_by(prompt: &str, format: &MessageFormat, parsers: &Parsers) -> Option<Channel> {
    let start = format.start.iter().find_map(|marker| prompt.rfind(marker))?;
    let mut input = Input { text: &prompt[start..], end: End::Natural };
    let mut header = Header::default();
    while !header.read(format.body, &mut input).ok()? {
        header.read_part(format, &mut input).ok().filter(|&has_part| has_part)?;
        input = input.after_space();
    }
    let (channel, _) = header.route(format, parsers);
    let has_ended = format.end.iter().any(|marker| input.text.contains(marker));
    Some(channel).filter(|&it| it != Channel::Calls && !has_ended)
}
