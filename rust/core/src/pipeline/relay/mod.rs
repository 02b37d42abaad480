//! A relay reads an upstream's bytes and writes them back for a client.
//!
//! An [`Aggregator`] always reads the upstream, which gives the usage and finds every failure. What
//! the client gets is then made in one of two ways. If it wants the upstream's own API and nothing
//! in the text is to change, whole events are *forwarded* as they came, but for a few edited values.
//! Otherwise the reader's events are *rewritten*: they pass the stop strings and parsers, and a
//! writer spells them.
//!
//! The output does not depend on how the input is cut. A client that streams is always told of a
//! failure, after all that came before it.

mod alias;
mod edit;
mod fast_path;
mod filter;
mod forward;
mod held;
mod read_back;
mod reasoning;
mod rewrite;
mod scored;
mod values;

use std::borrow::Cow;
use std::sync::Arc;

use crate::api::{ReaderOptions, chat, protocol};
use crate::decode::StopConditions;
use crate::markup::Parsers;
use crate::model::conversation::Client;
use crate::model::event::{Api, Block, Discard, Failure};
use crate::model::response::Response;
use crate::pipeline::aggregate::{Aggregator, Expected, OnError};
use crate::{Error, Limits};
use fast_path::FastPath;
use filter::TextFilter;
use forward::Forwarder;
use read_back::ReadBack;
use rewrite::Rewriter;

/// What a [`Relay`] changes on the way.
#[derive(Debug, Default)]
pub struct Options {
    /// The client's API, if it is not the upstream's.
    pub to: Option<Api>,
    /// The APIs that the upstream may speak.
    pub api: Expected,
    /// The client wants one body at the end instead of a stream.
    pub wants_body: bool,
    /// The model name that the client sees.
    pub model: Option<String>,
    /// The response id that the client sees.
    pub id: Option<String>,
    /// Whether chat's usage chunk is always sent or never. By default it follows the upstream.
    pub include_usage: Option<bool>,
    /// The bounds on the upstream's bytes.
    pub limits: Limits,
}

/// How the client's bytes are made. It is settled by the first frame that shows the upstream's API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Undecided,
    Forward,
    Rewrite,
}

/// Passes one response from an upstream to a client.
///
/// ```
/// use tokenwire_core::model::event::Api;
/// use tokenwire_core::pipeline::relay::{Options, Relay};
///
/// let options = Options { to: Some(Api::Messages), ..Options::default() };
/// let (mut relay, mut out) = (Relay::new(options, Default::default(), None)?, Vec::new());
/// relay.feed(br#"{"choices":[{"message":{"content":"Hi"},"finish_reason":"stop"}]}"#, &mut out);
/// relay.close(&mut out);
/// assert!(out.starts_with(b"event: message_start") && relay.shortfall().is_none());
/// # Ok::<(), tokenwire_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Relay {
    mode: Mode,
    upstream: Aggregator,
    forwarder: Forwarder,
    rewriter: Box<Rewriter>,
    /// Reads the client's stream back, if that is more than the upstream's under other labels. A
    /// rewritten body of chat or completions has no stream, and its writer has the response.
    client: Option<Box<ReadBack>>,
    options: Box<Options>,
    /// The block whose next text can take the fast path.
    fast_block: Option<Block>,
    is_closed: bool,
}

impl Relay {
    /// A relay that applies these stop strings and parsers to the upstream's text. Conditions that
    /// need token ids or counts are refused by name.
    pub fn new(
        options: Options,
        stop: StopConditions,
        parsers: Option<Parsers>,
    ) -> Result<Self, Error> {
        let filter = TextFilter::new(&stop, parsers, &options)?;
        let mode = if filter.is_some() { Mode::Rewrite } else { Mode::Undecided };
        // A writer of blocks judges the calls itself.
        let marks_cut_calls = matches!(options.to, None | Some(Api::Chat));
        let mut relay = Self {
            mode,
            upstream: Aggregator::new(options.limits, OnError::KeepUsage)
                .reading(options.api, ReaderOptions { marks_cut_calls, ..Default::default() }),
            forwarder: Forwarder::new(&options),
            rewriter: Box::new(Rewriter::new(&options, filter)),
            client: None,
            options: Box::new(options),
            fast_block: None,
            is_closed: false,
        };
        let Options { wants_body, include_usage, .. } = *relay.options;
        if mode == Mode::Rewrite || wants_body || include_usage == Some(false) {
            relay.read_client_stream();
        }
        Ok(relay)
    }

    fn read_client_stream(&mut self) {
        self.client.get_or_insert_with(|| Box::new(ReadBack::new(&self.options)));
    }

    /// Tells the writer what it must know of the client's request.
    pub fn set_client(&mut self, client: Arc<Client>) {
        if client.has_adapted_tools || client.excludes_tools() {
            self.mode = Mode::Rewrite;
            self.read_client_stream();
        }
        self.forwarder.editor.client = self.options.to.map(|_| client.clone());
        self.rewriter.set_client(client);
    }

    /// Under another name for the model, hides this one too. An error may come before any answer
    /// has shown it.
    pub fn hide_model(&mut self, name: &str) {
        let aliases = [self.forwarder.editor.alias.as_mut(), self.rewriter.alias()];
        aliases.into_iter().flatten().for_each(|alias| alias.hide(name));
    }

    /// The reader of the upstream, which has the usage and the first error.
    pub fn upstream(&self) -> &Aggregator {
        &self.upstream
    }

    /// Whether stop strings have ended every choice, so that only the usage is still to come.
    pub fn has_stopped(&self) -> bool {
        self.rewriter.has_stopped_all_choices()
    }

    /// Whether the client gets one body at the end instead of a stream.
    pub fn wants_body(&self) -> bool {
        self.options.wants_body
    }

    /// Takes the upstream's next bytes, cut anywhere, and appends whole events to `out`.
    #[inline(always)]
    pub fn feed(&mut self, mut input: &[u8], out: &mut Vec<u8>) {
        let mut start = out.len();
        if let (block @ Some(_), Some(client)) = (self.fast_block, &mut self.client) {
            let rewriter = &mut *self.rewriter;
            let mut path = FastPath { rewriter, client, out, block, unread: start };
            path.pass(&mut self.upstream, &mut input);
            if input.is_empty() && path.block.is_some() {
                return;
            }
            start = path.unread;
        }
        self.feed_in_full(input, out, start);
    }

    /// The bytes of `out` from `start` on have yet to be delivered.
    #[inline(never)]
    fn feed_in_full(&mut self, mut input: &[u8], out: &mut Vec<u8>, start: usize) {
        if self.is_closed {
            return;
        }
        while self.mode == Mode::Undecided && !input.is_empty() {
            self.read_first_frame(&mut input, out);
        }
        match self.mode {
            Mode::Forward => self.forwarder.feed(&mut self.upstream, input, out),
            _ => self.upstream.feed_to(input, &mut self.rewriter.writing_to(out)),
        }
        if self.upstream.has_seen_end() {
            self.conclude(out);
        }
        self.deliver(out, start);
    }

    /// Reads one frame as if to rewrite it, and forwards it instead if that proves possible.
    #[cold]
    fn read_first_frame(&mut self, input: &mut &[u8], out: &mut Vec<u8>) {
        let (before, mut rewritten) = (*input, Vec::new());
        let outcome = self.upstream.advance(input, &mut self.rewriter.writing_to(&mut rewritten));
        let consumed = &before[..before.len() - input.len()];
        self.settle_mode(outcome.is_some());
        match self.mode {
            Mode::Rewrite => out.append(&mut rewritten),
            // An event that shows no API, such as a ping, may mean nothing in the client's.
            Mode::Undecided if outcome.is_some() && !self.upstream.has_shown_api() => {
                self.forwarder.take(&mut self.upstream, consumed, None, out);
                self.forwarder.drop_event();
            }
            _ => self.forwarder.take(&mut self.upstream, consumed, outcome, out),
        }
    }

    fn settle_mode(&mut self, has_frame: bool) {
        let (upstream, to) = (&self.upstream, self.options.to);
        let has_ended = upstream.error().is_some() || upstream.has_seen_end();
        let is_translated = match (upstream.api(), to) {
            (_, None) => false,
            (Some(source), Some(to)) => source != to,
            // Chunks without choices, and errors, read the same in chat and in completions.
            (None, Some(to)) if upstream.has_shown_api() => !to.has_chunks(),
            (None, Some(_)) => has_ended,
        };
        // Events can always be forwarded, since a body can be made of them. JSON can only be
        // forwarded as a whole body.
        let is_client_body = self.options.wants_body && (!has_frame || upstream.is_whole_body());
        let needs_stream = upstream.is_json() && !is_client_body;
        if needs_stream && to.is_none() && !has_frame && !has_ended {
            // The first value will show whether this API can be written.
        } else if needs_stream && to.is_none() && upstream.api().is_some_and(Api::is_only_read) {
            self.mode = Mode::Forward;
            self.forwarder.values.get_or_insert_default();
        } else if is_translated || needs_stream {
            self.mode = Mode::Rewrite;
            self.read_client_stream();
        } else if has_frame && (upstream.api().is_some() || to.is_none() || has_ended) {
            self.mode = Mode::Forward;
        }
    }

    /// Appends what tells a waiting client that its stream is alive.
    pub fn keep_alive(&mut self, out: &mut Vec<u8>) {
        let has_ended = self.is_closed || self.upstream.error().is_some();
        if has_ended || self.upstream.has_seen_end() || self.options.wants_body {
            return;
        }
        // If events are numbered, then after one of ours the upstream's cannot be forwarded.
        let is_numbered = self.options.to.is_some_and(|api| protocol(api).numbers_events());
        if self.mode == Mode::Undecided && is_numbered {
            self.mode = Mode::Rewrite;
            self.read_client_stream();
        }
        let start = out.len();
        match self.mode {
            Mode::Rewrite => self.rewriter.keep_alive(out),
            _ => out.extend_from_slice(b": keep-alive\n\n"),
        }
        self.deliver(out, start);
    }

    /// Tells the client that the connection to the upstream broke, unless its answer was complete.
    pub fn fail(&mut self, failure: &Failure<'_>, out: &mut Vec<u8>) {
        self.end_input(Some(failure.to_error()), out);
    }

    /// Ends the upstream's bytes, and appends the client's last events to `out`.
    pub fn close(&mut self, out: &mut Vec<u8>) {
        self.end_input(None, out);
    }

    fn end_input(&mut self, failure: Option<Error>, out: &mut Vec<u8>) {
        if std::mem::replace(&mut self.is_closed, true) {
            return;
        }
        let (start, mut rewritten) = (out.len(), Vec::new());
        let outcome = match self.mode {
            Mode::Forward => self.upstream.flush(&mut Discard),
            _ => self.upstream.flush(&mut self.rewriter.writing_to(&mut rewritten)),
        };
        if self.mode == Mode::Undecided {
            self.settle_mode(outcome.is_some());
        }
        match self.mode {
            Mode::Rewrite => out.append(&mut rewritten),
            _ => self.forwarder.take_last(&mut self.upstream, outcome, out),
        }
        if let Some(failure) = failure.filter(|_| !self.upstream.is_done()) {
            self.conclude_with(Err(failure), out);
        }
        self.conclude(out);
        self.deliver(out, start);
        if self.forwards_body() && self.upstream.error().is_none() {
            self.forwarder.edit_body(&self.upstream);
        }
        if let Some(client) = &mut self.client {
            client.end();
            let is_translated = client.api() != self.upstream.api();
            if self.options.wants_body
                && is_translated
                && let Some(api) = client.api()
                && let Err(error) = protocol(api).check_body(&client.response())
            {
                self.upstream.conclude(Err(error), &mut Discard);
            }
        }
    }

    fn conclude(&mut self, out: &mut Vec<u8>) {
        let verdict = match self.upstream.check_ending() {
            // Once stop strings have ended every choice, the rest of the upstream is not needed.
            Err(Error::Truncated(_)) if self.rewriter.has_stopped_all_choices() => Ok(()),
            verdict => verdict,
        };
        self.conclude_with(verdict, out);
    }

    fn conclude_with(&mut self, verdict: Result<(), Error>, out: &mut Vec<u8>) {
        if self.mode == Mode::Rewrite {
            self.upstream.conclude(verdict, &mut self.rewriter.writing_to(out));
        } else {
            self.forwarder.conclude(&mut self.upstream, verdict, out);
        }
    }

    /// Reads back what was written from `start` on, and withholds it if the client does not stream.
    #[inline]
    fn deliver(&mut self, out: &mut Vec<u8>, start: usize) {
        if let Some(client) = &mut self.client {
            if self.rewriter.owes_failure() && self.mode == Mode::Rewrite {
                self.rewriter.write_early_failure(self.upstream.error(), out);
            }
            if let Some(error) =
                self.rewriter.writer().failure().filter(|_| self.mode == Mode::Rewrite)
            {
                self.upstream.conclude(Err(error.clone()), &mut Discard);
            }
            client.feed(&out[start..]);
            let is_streaming =
                self.mode == Mode::Rewrite && !self.options.wants_body && !self.is_closed;
            self.fast_block = self
                .rewriter
                .running_block()
                .filter(|_| is_streaming && fast_path::exists(self.upstream.api(), client.api()));
        }
        if self.options.wants_body {
            out.truncate(start);
        }
    }

    /// What the client has been told so far.
    pub fn response(&self) -> Cow<'_, Response> {
        if let Some(built) = self.rewriter.response().filter(|_| self.mode == Mode::Rewrite) {
            return Cow::Borrowed(built);
        }
        if let Some(client) = self.client.as_ref().filter(|_| !self.forwards_body()) {
            return client.response();
        }
        let mut response = Cow::Borrowed(self.upstream.response());
        self.forwarder.editor.edit_response(&mut response);
        if let Some(model) = &self.options.model {
            model.clone_into(&mut response.to_mut().model);
        }
        if let Some(id) = &self.options.id {
            id.clone_into(&mut response.to_mut().id);
        }
        response
    }

    /// Why [`response`](Self::response) is only a part, if it is.
    pub fn shortfall(&self) -> Option<Error> {
        let is_open = !self.is_closed && !self.upstream.is_done();
        let unfinished = || is_open.then(|| self.upstream.check_ending().err()).flatten();
        self.upstream.error().cloned().or_else(unfinished)
    }

    fn forwards_body(&self) -> bool {
        let is_forwarded_whole = self.mode != Mode::Rewrite && self.forwarder.values.is_none();
        is_forwarded_whole && self.options.wants_body && self.upstream.is_json()
    }

    /// The body for a client that does not stream, once the relay has been closed without error.
    pub fn body(&self) -> Vec<u8> {
        if self.forwards_body() {
            return self.forwarder.body().to_vec();
        }
        let body = self.client.as_ref().and_then(|client| client.body());
        body.unwrap_or_else(|| chat::write_body(&self.response()))
    }
}
