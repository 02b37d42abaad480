//! What all APIs share in reading a request into a [`Conversation`], and in writing one.
//!
//! Nothing is lost in silence. What the model should see is carried, or the request is refused by
//! name. A setting that cannot cross is listed as dropped.

mod field;
mod reading;
mod reasoning;
pub mod schema;
mod servers;
mod writing;

pub(super) use field::{Field, expect, type_of};
pub(super) use reading::{Reading, file, media_at, sound};
pub(super) use reasoning::reasoning;
pub use servers::{CacheMarks, Server};
pub(super) use writing::Writing;

use crate::model::conversation::{Conversation, RequestError, Setting};
use crate::model::event::Api;
use crate::syntax::json::{Edits, Kind};

/// The result of reading or writing a request.
pub type Result<T> = std::result::Result<T, RequestError>;

/// How many losses are listed within one schema or one block of a vendor's tool. Paths grow with
/// depth there, so listing them all would not be linear.
const MOST_LISTED: usize = 8;

/// A setting, its path in one API's requests, and its type there.
pub(super) type SettingRow = (Setting, &'static str, Kind);

/// The upstream that a request is written for.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The API that it speaks.
    pub api: Api,
    /// Its quirks. With none, a translation is cautious, and the client's own API gets the
    /// request as it came.
    pub server: Option<&'a Server>,
    /// Its name for the model, if that is not the client's.
    pub model: Option<&'a str>,
}

/// How one API's requests are read and written.
pub(crate) trait Requests {
    /// The members that hold the turns and the tools.
    fn conversation_keys(&self) -> &'static [&'static str];

    /// Reads the body that `reading` was made for.
    fn read(&self, reading: &mut Reading<'_>) -> Result<()>;

    /// Writes the turns, the tools and the choice among them.
    fn write_conversation(&self, writing: &mut Writing<'_>) -> Result<()>;

    /// Writes all else.
    fn write_settings(&self, writing: &mut Writing<'_>) -> Result<()>;

    /// The edits that open the envelopes in a request of this API.
    fn open_envelopes<'a>(&self, writing: &mut Writing<'a>) -> Result<Edits<'a>>;

    /// Which schemas the owner of this API takes for tools.
    fn schema_reader(&self) -> schema::Reader;

    /// An object with the members of a request that its answer repeats.
    fn echo(&self, _conversation: &Conversation<'_>) -> Vec<u8> {
        Vec::new()
    }
}

pub(super) fn one_choice(api: Api) -> RequestError {
    RequestError::new("n", &format!("must be 1, because {} has one choice", api.title()))
}
