//! Reads the response object, which opens a stream, ends it, or is a whole unstreamed body.

use super::{CHOICE, Reader, merge};
use crate::Error;
use crate::api::errors;
use crate::api::responses::native::Native;
use crate::api::responses::object::{is_standard_member, list};
use crate::api::responses::{moderation, usage};
use crate::model::event::{Finish, Member, Place, Sink};
use crate::model::response::Builder;
use crate::syntax::json::{self, pick, quoted, text};

/// The members of a response object that the reader acts on.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot<'a> {
    json: &'a [u8],
    header: [&'a [u8]; 3],
    pub status: &'a [u8],
    error: &'a [u8],
    incomplete_details: &'a [u8],
    output: &'a [u8],
    usage: &'a [u8],
    tools: &'a [u8],
}

impl<'a> Snapshot<'a> {
    pub fn read(json: &'a [u8]) -> Self {
        let keys = [
            "id",
            "model",
            "created_at",
            "status",
            "error",
            "incomplete_details",
            "output",
            "usage",
            "tools",
        ];
        let [id, model, created, status, error, incomplete_details, output, usage, tools] =
            pick(json, keys);
        let header = [id, model, created];
        Self { json, header, status, error, incomplete_details, output, usage, tools }
    }
}

impl Reader {
    /// Reports the start and opens the one choice, unless that has been done.
    pub(super) fn start(
        &mut self,
        header: [&[u8]; 3],
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        let is_new = !std::mem::replace(&mut self.has_started, true);
        builder.header(header, is_new);
        builder.open_choice(CHOICE.index)?;
        if is_new {
            let role = json::Reader::trusted(b"\"assistant\"").string().unwrap_or_default();
            builder.role(CHOICE, role);
        }
        Ok(())
    }

    pub(super) fn read_running(
        &mut self,
        response: &Snapshot<'_>,
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        if !self.has_started && memchr::memmem::find(response.tools, b"x_search").is_some() {
            let has =
                |kind| list(response.tools).iter().any(|it| text(pick(it, ["type"])[0]) == kind);
            self.has_x_search = has("x_search") && !has("custom");
        }
        self.start(response.header, builder)?;
        if response.usage.starts_with(b"{") && !json::is_blank(response.usage) {
            builder.usage(&usage::to_chat(response.usage));
        }
        if !response.json.is_empty() {
            Native::Response(response.json).send(builder.sink);
        }
        Ok(())
    }

    /// Ends the response. `status` is what the type of its event says, and `data` is the whole frame.
    pub(super) fn read_ending(
        &mut self,
        response: &Snapshot<'_>,
        status: &str,
        data: &[u8],
        builder: &mut Builder<'_, impl Sink>,
    ) -> Result<(), Error> {
        self.read_running(response, builder)?;
        let own_status = text(response.status);
        let has = |wanted: &str| status == wanted || own_status == wanted;
        if errors::is_reportable(response.error) {
            return Err(errors::read_error(response.error, data));
        } else if has("cancelled") {
            return Err(Error::upstream_text("the response was cancelled"));
        } else if has("failed") {
            return Err(match pick(data, ["error"]) {
                [error] if errors::is_reportable(error) => errors::read_error(error, data),
                _ => Error::upstream_text("the response failed, and the server did not say why"),
            });
        }
        let is_cut = has("incomplete");
        if !builder.response.is_full {
            self.finish_output(response.output, is_cut, builder)?;
            json::members(response.json, |key, value| {
                let key = &*key.bytes();
                if !json::is_blank(value) && !is_standard_member(key) {
                    let reshaped = (key == b"moderation").then(|| moderation::to_chat(value));
                    let value = reshaped.as_deref().unwrap_or(value);
                    builder.field(Member { key, value });
                }
            });
        }
        let why = text(pick(response.incomplete_details, ["reason"])[0]);
        let (reason, native_reason) = match &*why {
            _ if !is_cut && builder.choice(CHOICE).calls.is_empty() => ("stop", "completed"),
            _ if !is_cut && (self.has_cut_call || builder.choice(CHOICE).calls.has_cut_call()) => {
                ("length", "completed")
            }
            _ if !is_cut => ("tool_calls", "completed"),
            "content_filter" => ("content_filter", "content_filter"),
            "" => ("length", "incomplete"),
            why => ("length", why),
        };
        let native_reason = (native_reason != reason).then_some(native_reason);
        if let Some(value) = native_reason.map(quoted) {
            let member = Member { key: b"native_finish_reason", value: &value };
            builder.member(CHOICE, Place::Choice, member);
        }
        if !response.json.is_empty() {
            Native::Ending(response.json).send(builder.sink);
        }
        builder.finish(CHOICE, Finish { reason, native_reason, stop_reason: None });
        (self.has_ended, self.last_text, self.last_done) =
            (true, Default::default(), (0, Vec::new()));
        if self.options.keeps_body {
            self.body = merge::body(response.json, &self.items.list);
            builder.retain(self.body.len());
        }
        Ok(())
    }
}
