//! What each server takes of the APIs that it speaks. A server's quirk is a field of its row.

use crate::Error;
use crate::model::event::Api;

/// How a server is told where to cache a prompt of chat or Responses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheMarks {
    /// It has no marks.
    None,
    /// It gets only those that the client itself wrote as `prompt_cache_breakpoint`.
    AsGiven,
    /// Every mark becomes a `prompt_cache_breakpoint`.
    Breakpoints,
}

/// One server's quirks.
#[derive(Clone, Copy, Debug)]
pub struct Server {
    /// The value of `server=`.
    pub name: &'static str,
    /// The API of which it takes every block, item and tool, because it defines that API.
    pub owns: Option<Api>,
    /// The top-level fields that it refuses in each API.
    pub refused: &'static [(Api, &'static str)],
    /// It takes the role `developer`, and system messages anywhere. Most chat templates do not.
    pub takes_any_system_message: bool,
    /// The APIs in which it has tools that take free text.
    pub custom_tools: &'static [Api],
    /// The APIs in which it can restrict a choice to some of the tools.
    pub allowed_tools: &'static [Api],
    /// It obeys a choice that names one tool.
    pub takes_named_choice: bool,
    /// In chat, it takes a schema for the answer, and not only a demand for JSON.
    pub takes_answer_schema: bool,
    /// In chat, it shows the model a message's `refusal`. Chat templates read only the content.
    pub reads_refusals: bool,
    /// In chat, it has `continue_final_message`, without which it starts a new answer after a prefill.
    pub continues_on_request: bool,
    /// It takes any word for the effort of reasoning, and not only OpenAI's.
    pub takes_any_effort: bool,
    /// It takes any name for a tool and any id for a call.
    pub takes_any_name: bool,
    /// It takes any JSON schema.
    pub takes_any_schema: bool,
    /// In Messages and Responses, it shows the model reasoning that nobody has signed.
    pub takes_unsigned_reasoning: bool,
    /// The members of a chat message in which it reads reasoning.
    pub reasoning_keys: &'static [&'static str],
    /// It gets signatures in chat, as `reasoning_details` and `extra_content`.
    pub takes_signatures: bool,
    /// Its name in chat for the limit on an answer's tokens.
    pub max_tokens_key: &'static str,
    /// The lowest `max_output_tokens` that it takes.
    pub fewest_output_tokens: u32,
    /// The most stop strings that it takes.
    pub most_stops: usize,
    /// The longest `user`, `safety_identifier` or `prompt_cache_key` that it takes in chat and Responses.
    pub longest_user: usize,
    /// How it is told where to cache.
    pub cache_marks: CacheMarks,
}

/// What engines add to chat. OpenAI refuses any field that it does not know.
const ENGINE_FIELDS: &str = "top_k min_p repetition_penalty length_penalty best_of use_beam_search \
    min_tokens ignore_eos stop_token_ids include_stop_str_in_output skip_special_tokens \
    return_token_ids prompt_logprobs chat_template_kwargs add_generation_prompt \
    continue_final_message include_reasoning thinking thinking_token_budget cache_salt \
    cache_control nvext structured_outputs guided_json guided_regex guided_choice guided_grammar \
    bad_words allowed_token_ids return_tokens_as_token_ids separate_reasoning no_stop_trim";

/// Anthropic's API version 2026-10-21 refuses these, even at their defaults.
const SAMPLING_FIELDS: &str = "temperature top_p top_k";

impl Server {
    /// The cautious form that a translation takes if no server is named.
    pub const ANY: Self = Self {
        name: "",
        owns: None,
        refused: &[(Api::Chat, ENGINE_FIELDS), (Api::Messages, SAMPLING_FIELDS)],
        takes_any_system_message: false,
        custom_tools: &[],
        allowed_tools: &[],
        takes_named_choice: true,
        takes_answer_schema: true,
        reads_refusals: true,
        continues_on_request: false,
        takes_any_effort: false,
        takes_any_name: false,
        takes_any_schema: false,
        takes_unsigned_reasoning: false,
        reasoning_keys: &["reasoning_content"],
        takes_signatures: true,
        max_tokens_key: "max_completion_tokens",
        fewest_output_tokens: 16,
        most_stops: 4,
        longest_user: 64,
        cache_marks: CacheMarks::AsGiven,
    };

    /// A server that runs a model itself, through that model's chat template.
    const TEMPLATED: Self = Self {
        refused: &[],
        reads_refusals: false,
        takes_any_name: true,
        takes_any_schema: true,
        takes_unsigned_reasoning: true,
        takes_signatures: false,
        fewest_output_tokens: 1,
        most_stops: usize::MAX,
        longest_user: usize::MAX,
        cache_marks: CacheMarks::None,
        ..Self::ANY
    };

    /// An engine in this process, which reads `Request.body`.
    pub const ENGINE: Self = Self {
        allowed_tools: &[Api::Chat],
        reads_refusals: true,
        takes_any_effort: true,
        takes_signatures: true,
        ..Self::TEMPLATED
    };

    /// Any chat server, for a chat client's message of which only the envelopes must change.
    pub const CHAT_AS_IT_CAME: Self = Self { custom_tools: &[Api::Chat], ..Self::ENGINE };

    /// The servers that `server=` can name.
    pub const ALL: [Self; 6] = [
        Self {
            name: "openai",
            owns: Some(Api::Responses),
            refused: &[(Api::Chat, ENGINE_FIELDS), (Api::Responses, ENGINE_FIELDS)],
            takes_any_system_message: true,
            custom_tools: &[Api::Chat, Api::Responses],
            allowed_tools: &[Api::Chat, Api::Responses],
            reasoning_keys: &[],
            takes_signatures: false,
            cache_marks: CacheMarks::Breakpoints,
            ..Self::ANY
        },
        Self {
            name: "anthropic",
            owns: Some(Api::Messages),
            refused: &[(Api::Messages, SAMPLING_FIELDS)],
            most_stops: usize::MAX,
            cache_marks: CacheMarks::None,
            ..Self::ANY
        },
        Self {
            name: "vllm",
            continues_on_request: true,
            reasoning_keys: &["reasoning", "reasoning_content"],
            // This is the default of `VLLM_MAX_STOP_STRINGS`.
            most_stops: 4,
            ..Self::TEMPLATED
        },
        Self { name: "sglang", continues_on_request: true, ..Self::TEMPLATED },
        Self {
            name: "llama.cpp",
            takes_named_choice: false,
            takes_any_effort: true,
            ..Self::TEMPLATED
        },
        Self {
            name: "deepseek",
            takes_any_name: false,
            takes_answer_schema: false,
            max_tokens_key: "max_tokens",
            most_stops: 16,
            ..Self::TEMPLATED
        },
    ];

    /// The server called `name`.
    pub fn named(name: &str) -> Result<&'static Self, Error> {
        Self::ALL.iter().find(|it| it.name == name).ok_or_else(|| {
            let names = Self::ALL.map(|it| format!("{:?}", it.name)).join(", ");
            Error::Argument(format!("server must be one of {names}, not {name:?}"))
        })
    }

    /// Whether it refuses this top-level field of `api`.
    pub fn refuses(&self, api: Api, field: &str) -> bool {
        let mut rows =
            self.refused.iter().filter(|(it, fields)| *it == api && fields.contains(field));
        rows.any(|(_, fields)| fields.split(' ').any(|it| it == field))
    }
}
