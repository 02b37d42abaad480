//! The APIs that tokenwire speaks, and the names by which users ask for them.

use crate::Error;
use crate::tokens::logprobs::Shape;

/// Makes the enum, its list and its rows from one table, so that none of them can miss an API.
macro_rules! apis {
    ($($(#[$doc:meta])+ $api:ident => $row:expr,)+) => {
        /// An API in which a response is read or written.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Api {
            $($(#[$doc])+ $api,)+
        }

        impl Api {
            /// Every API, in the order in which messages list them.
            pub const ALL: [Self; [$(Api::$api),+].len()] = [$(Self::$api),+];

            #[inline(always)]
            fn row(self) -> Row {
                let (name, title, id_prefix, stream, is_plain_text) = match self {
                    $(Self::$api => $row,)+
                };
                Row { name, title, id_prefix, stream, is_plain_text }
            }
        }
    };
}

// Each row has the fields of `Row`, in order.
apis! {
    /// OpenAI's chat completions.
    Chat => ("chat", "chat", "chatcmpl-", Stream::Chunks, false),
    /// OpenAI's legacy completions.
    Completions => ("completions", "completions", "cmpl-", Stream::Chunks, true),
    /// Anthropic's Messages.
    Messages => ("messages", "Messages", "msg_", Stream::Blocks, false),
    /// OpenAI's Responses.
    Responses => ("responses", "Responses", "resp_", Stream::Blocks, false),
    /// Gemini's `generateContent`, which is only read.
    Gemini => ("gemini", "Gemini", "chatcmpl-", Stream::OnlyRead, false),
    /// SGLang's `/generate`, which is only read.
    Sglang => ("sglang", "SGLang", "cmpl-", Stream::OnlyRead, true),
}

/// What the layers below `api` know of an API.
struct Row {
    name: &'static str,
    title: &'static str,
    id_prefix: &'static str,
    stream: Stream,
    is_plain_text: bool,
}

/// What an API's stream is made of.
enum Stream {
    /// OpenAI's chunks, which only the code in `api/chat` reads and writes.
    Chunks,
    /// The events of any other API that has a writer.
    Blocks,
    /// The events of an API that has none.
    OnlyRead,
}

impl Api {
    /// The name by which users ask for this API.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// The name by which a message calls this API.
    pub fn title(self) -> &'static str {
        self.row().title
    }

    /// Whether this is chat or completions, whose streams are made of chunks.
    #[inline]
    pub fn has_chunks(self) -> bool {
        matches!(self.row().stream, Stream::Chunks)
    }

    /// Whether its stream opens and closes blocks, and gives each piece of text its own event.
    #[inline]
    pub fn has_blocks(self) -> bool {
        matches!(self.row().stream, Stream::Blocks)
    }

    /// Whether this API has no writer.
    pub fn is_only_read(self) -> bool {
        matches!(self.row().stream, Stream::OnlyRead)
    }

    /// Whether a response in this API is plain text, and so is a completion and not a chat.
    pub fn is_plain_text(self) -> bool {
        self.row().is_plain_text
    }

    /// A new random id of the form that this API gives its responses.
    pub fn random_id(self) -> String {
        crate::random_id(self.row().id_prefix)
    }

    /// The API called `name`, which the argument `option` has asked to write.
    pub fn writable(option: &str, name: &str) -> Result<Self, Error> {
        Self::among(|api| !api.is_only_read(), option, "", name)
    }

    /// The API called `name`, which the argument `option` has asked to read. `auto` is none.
    pub fn readable(option: &str, name: &str) -> Result<Option<Self>, Error> {
        (name != "auto").then(|| Self::among(|_| true, option, "\"auto\", ", name)).transpose()
    }

    fn among(
        fits: fn(&Self) -> bool,
        option: &str,
        others: &str,
        name: &str,
    ) -> Result<Self, Error> {
        let known = || Self::ALL.into_iter().filter(fits);
        known().find(|api| api.name() == name).ok_or_else(|| {
            let names: Vec<_> = known().map(|api| format!("{:?}", api.name())).collect();
            let names = names.join(", ");
            Error::Argument(format!("{option} must be one of {others}{names}, not {name:?}"))
        })
    }

    /// The shape in which this API writes logprobs.
    pub fn logprobs_shape(self) -> Shape {
        if self == Self::Completions { Shape::Legacy } else { Shape::Chat }
    }
}
