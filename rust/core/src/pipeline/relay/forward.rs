//! Forwards an upstream's events as they came.
//!
//! An event's bytes are held until the aggregator has read all of it, so that the client never gets
//! half an event or a malformed one. Comment lines between events go out at once, since they keep
//! the connection alive. The upstream's own error events are forwarded too, but for an overflow in
//! words that the client does not know. Any other failure ends the stream with an error event of ours.

use super::Options;
use super::edit::Editor;
use super::values::Values;
use crate::api::errors::needs_rewording;
use crate::api::{Writer, protocol};
use crate::model::event::{
    Api, ChoiceEvent, ChoiceId, Discard, Event, Failure, Finish, Header, Sink,
};
use crate::pipeline::aggregate::{Aggregator, Outcome};
use crate::{Error, Limit, recycle};

#[derive(Debug)]
pub(super) struct Forwarder {
    pub editor: Editor,
    /// The start of an event that is not yet whole, or all of a body for a client that wants one.
    held: Vec<u8>,
    /// The upstream's last event, such as `[DONE]`, which waits in case an error or the usage must precede it.
    last_event: Vec<u8>,
    /// The last event ended in a CR, which may be half of a CRLF. This says whether it was sent.
    after_cr: Option<bool>,
    state: State,
    to: Option<Api>,
    /// The usage that a usage chunk has given the client, if it must get one.
    sent_usage: Option<Vec<u8>>,
    /// The line ends that the last event lacked, which must be sent before anything can follow it.
    missing_ending: &'static [u8],
    /// Present if the upstream sends JSON values that go out one by one.
    pub values: Option<Values>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Going,
    /// The upstream has reported an error in an event that the client now has.
    ErrorForwarded,
    /// The upstream's own last event has been sent.
    Ended,
    /// The stream has been ended with an event of ours.
    Closed,
}

impl Forwarder {
    pub fn new(options: &Options) -> Self {
        Self {
            editor: Editor::new(options),
            held: Vec::new(),
            last_event: Vec::new(),
            after_cr: None,
            state: State::Going,
            to: options.to,
            sent_usage: (options.include_usage == Some(true) && !options.wants_body).then(Vec::new),
            missing_ending: b"",
            values: None,
        }
    }

    #[inline]
    pub fn feed(&mut self, upstream: &mut Aggregator, mut input: &[u8], out: &mut Vec<u8>) {
        while !input.is_empty() {
            if self.state == State::Going
                && let Some(length) = upstream.replay(input, &mut Discard)
            {
                let (event, rest) = input.split_at(length);
                (input, self.after_cr) = (rest, None);
                match upstream.error() {
                    None => self.editor.write_replayed(event, upstream, out),
                    Some(_) => self.end(upstream, out),
                }
            } else if upstream.has_seen_end() {
                return self.take_trailer(input, upstream, out);
            } else {
                let before = input;
                let outcome = upstream.advance(&mut input, &mut Discard);
                self.take(upstream, &before[..before.len() - input.len()], outcome, out);
            }
        }
    }

    /// Takes the bytes that the aggregator has just consumed, and the outcome if they end a frame.
    pub fn take(
        &mut self,
        upstream: &mut Aggregator,
        consumed: &[u8],
        outcome: Option<Outcome>,
        out: &mut Vec<u8>,
    ) {
        if self.state == State::Closed {
            return;
        }
        let consumed = self.complete_crlf(consumed, out);
        self.held.extend_from_slice(consumed);
        if self.values.is_some() && upstream.is_sse() {
            let error = Error::Malformed("expected JSON to the end, found SSE after it".into());
            upstream.conclude(Err(error), &mut Discard);
            return self.end(upstream, out);
        }
        // An unfinished first event may yet prove to need translating, and then none of it is sent.
        let may_be_translated = outcome.is_none() && self.to.is_some() && upstream.api().is_none();
        if upstream.is_sse()
            && !may_be_translated
            && memchr::memchr2(b'\n', b'\r', consumed).is_some()
        {
            let length = length_of_comments(&self.held);
            self.editor.write_comments(&self.held[..length], out);
            self.held.drain(..length);
        }
        // The decoder bounds only the fields that it keeps, while here every line is held.
        let limit = if upstream.is_json() { Limit::ResponseBytes } else { Limit::EventBytes };
        if self.held.len().saturating_sub(4096) / 2 > upstream.limits().get(limit) {
            upstream.conclude(Err(upstream.limits().exceeded(limit)), &mut Discard);
            return self.end(upstream, out);
        }
        match outcome {
            Some(outcome) if upstream.is_sse() => self.take_event(upstream, outcome, out),
            Some(outcome) => self.take_value(upstream, outcome, out),
            None => {}
        }
    }

    fn take_value(&mut self, upstream: &Aggregator, outcome: Outcome, out: &mut Vec<u8>) {
        let Some(values) = &mut self.values else { return };
        match memchr::memchr(b'{', &self.held) {
            _ if outcome == Outcome::Failed => return self.end(upstream, out),
            Some(start) => {
                let (before, object) = self.held.split_at(start);
                values.write(before, &self.editor.edited_body(object, upstream), out);
            }
            None => {}
        }
        if outcome != Outcome::Read {
            self.state = State::ErrorForwarded;
        }
        self.held.clear();
    }

    /// Forgets the event that is held.
    pub fn drop_event(&mut self) {
        self.after_cr = self.held.ends_with(b"\r").then_some(false);
        self.held.clear();
    }

    /// Takes what is held when the input ends. It is an event if the aggregator could read it.
    pub fn take_last(
        &mut self,
        upstream: &mut Aggregator,
        outcome: Option<Outcome>,
        out: &mut Vec<u8>,
    ) {
        if self.state == State::Closed || !upstream.is_sse() {
            return;
        }
        if upstream.is_cut() {
            let last_line = memchr::memrchr2(b'\n', b'\r', &self.held).unwrap_or(0);
            self.held.truncate(last_line);
        }
        if let Some(outcome) = outcome.or((!upstream.is_cut()).then_some(Outcome::Read)) {
            self.missing_ending = match self.held.last().filter(|_| !upstream.has_seen_end()) {
                None => b"",
                Some(b'\n') => b"\n",
                Some(_) => b"\n\n",
            };
            self.take_event(upstream, outcome, out);
        }
    }

    fn take_event(&mut self, upstream: &Aggregator, outcome: Outcome, out: &mut Vec<u8>) {
        let mut event = std::mem::take(&mut self.held);
        let mut is_sent = true;
        match outcome {
            _ if upstream.has_seen_end() => {
                _ = self.editor.write(&event, upstream, &mut self.last_event)
            }
            Outcome::Failed => {
                (is_sent, self.missing_ending) = (false, b"");
                if self.state == State::Going {
                    self.end(upstream, out);
                } else {
                    // The client has its error. What follows may be the rest of this very event.
                    self.state = State::Closed;
                }
            }
            Outcome::Reported if self.state == State::Going && self.must_reword(upstream) => {
                (is_sent, self.missing_ending) = (false, b"");
                self.end(upstream, out);
            }
            Outcome::Read | Outcome::Reported | Outcome::ReportedOutsideSse => {
                is_sent = self.editor.write(&event, upstream, out);
                if let Some(sent) = &mut self.sent_usage
                    && self.editor.has_written_usage_chunk()
                {
                    sent.clone_from(&upstream.response().usage);
                }
                if outcome == Outcome::Reported && self.state == State::Going {
                    self.state = State::ErrorForwarded;
                } else if outcome == Outcome::ReportedOutsideSse && self.state == State::Going {
                    // A client that follows the standard ignores such lines.
                    self.end(upstream, out);
                }
            }
        }
        self.after_cr = event.ends_with(b"\r").then_some(is_sent);
        recycle(&mut event, 4 << 10);
        self.held = event;
    }

    fn must_reword(&self, upstream: &Aggregator) -> bool {
        let api = upstream.api().or(self.to);
        api.zip(upstream.error())
            .is_some_and(|(api, error)| Failure::of_error(error, |it| needs_rewording(api, &it)))
    }

    /// Sends, or drops, an LF that completes the last event's line end. Returns the other bytes.
    fn complete_crlf<'a>(&mut self, input: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
        match (input, self.after_cr.take_if(|_| !input.is_empty())) {
            ([b'\n', rest @ ..], Some(is_sent)) => {
                out.extend(is_sent.then_some(b'\n'));
                rest
            }
            _ => input,
        }
    }

    /// Takes bytes that follow the stream's end. They are not read and cannot be edited, so a relay
    /// that edits chunks sends only their line ends. In other APIs they are some gateways' `[DONE]`.
    fn take_trailer(&mut self, input: &[u8], upstream: &Aggregator, out: &mut Vec<u8>) {
        let out = match self.state {
            State::Closed => return,
            State::Ended => out,
            State::Going | State::ErrorForwarded => &mut self.last_event,
        };
        let sends_all = self.editor.is_idle() || !upstream.response().api().has_chunks();
        out.extend(input.iter().filter(|byte| sends_all || matches!(byte, b'\n' | b'\r')));
    }

    /// Concludes the upstream, and ends the client's stream.
    pub fn conclude(
        &mut self,
        upstream: &mut Aggregator,
        verdict: Result<(), Error>,
        out: &mut Vec<u8>,
    ) {
        // Arguments that follow a chat choice's finish can change whether it was cut.
        let mut revised = Finishes::default();
        match upstream.api() {
            Some(Api::Chat) if upstream.is_sse() => upstream.conclude(verdict, &mut revised),
            _ => upstream.conclude(verdict, &mut Discard),
        }
        for (index, reason) in revised.0.iter().filter(|_| self.state == State::Going) {
            let choice = ChoiceId { position: 0, index: *index };
            let mut writer = self.writer(upstream);
            out.extend_from_slice(std::mem::take(&mut self.missing_ending));
            for event in
                [ChoiceEvent::Finish(Finish { reason, ..Finish::default() }), ChoiceEvent::Flush]
            {
                writer.write(Event::Choice(choice, event), out);
            }
        }
        self.end(upstream, out);
    }

    /// Ends the client's stream, now that the aggregator has failed or seen the whole response.
    #[cold]
    pub fn end(&mut self, upstream: &Aggregator, out: &mut Vec<u8>) {
        if matches!(self.state, State::Ended | State::Closed) {
            return;
        }
        let untold = upstream.error().filter(|_| self.state == State::Going);
        if let Some(values) = &mut self.values {
            self.state = State::Closed;
            return values.end(&self.held, untold, out);
        }
        let usage = &upstream.response().usage;
        let has_chunks = upstream.response().api().has_chunks();
        let owes_usage = has_chunks && self.sent_usage.as_ref().is_some_and(|sent| sent != usage);
        if owes_usage || upstream.error().is_some() {
            out.extend_from_slice(self.missing_ending);
        }
        if untold.is_none() && !(owes_usage && self.state == State::Going) {
            self.state = State::Ended;
            return out.append(&mut self.last_event);
        }
        self.state = State::Closed;
        self.write_ending(upstream, untold, owes_usage.then_some(usage), out);
    }

    fn writer(&self, upstream: &Aggregator) -> Writer {
        let api = upstream.api().or(self.to).unwrap_or(Api::Chat);
        let header = self.editor.relabel(Header { api, ..upstream.response().header() });
        protocol(api).resuming_writer(&header, upstream.next_sequence_number())
    }

    fn write_ending(
        &mut self,
        upstream: &Aggregator,
        error: Option<&Error>,
        usage: Option<&[u8]>,
        out: &mut Vec<u8>,
    ) {
        let mut writer = self.writer(upstream);
        let mut write =
            |event: Event<'_>| self.editor.edit_event(event, upstream, |it| writer.write(it, out));
        if let Some(usage) = usage {
            write(Event::Usage(usage));
        }
        match error {
            Some(error) => Failure::of_error(error, |it| write(Event::Error(it))),
            None => write(Event::End),
        }
    }

    /// Edits the upstream's body, once all of it has come.
    pub fn edit_body(&mut self, upstream: &Aggregator) {
        self.held = self.editor.edited_body(&self.held, upstream);
    }

    pub fn body(&self) -> &[u8] {
        &self.held
    }
}

/// Gathers the index and the reason of each choice that finishes.
#[derive(Default)]
struct Finishes(Vec<(i64, String)>);

impl Sink for Finishes {
    fn event(&mut self, event: Event<'_>) {
        if let Event::Choice(choice, ChoiceEvent::Finish(finish)) = event {
            self.0.push((choice.index, finish.reason.to_owned()));
        }
    }
}

/// The length of the whole comment lines and blank lines at the start of `bytes`.
fn length_of_comments(bytes: &[u8]) -> usize {
    let mut length = 0;
    while let rest @ [b':' | b'\n' | b'\r', ..] = &bytes[length..]
        && let Some(line_end) = memchr::memchr2(b'\n', b'\r', rest)
    {
        length += line_end + 1;
    }
    length
}
