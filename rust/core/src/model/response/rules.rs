//! How fields without a place of their own merge across chunks. A provider quirk is a line here.

/// The rules for the members of one object.
pub type Rules = fn(&[u8]) -> Rule;

/// Null and empty values never reach a rule. A value of the wrong type is merged as `Last`.
#[derive(Clone, Copy)]
pub enum Rule {
    /// The latest value wins.
    Last,
    /// The first value wins.
    First,
    /// Padding, or a value that describes only its own chunk.
    Drop,
    /// Strings are joined.
    Concatenate,
    /// Strings are joined into one base64 text, even if each has its own padding.
    Base64,
    /// Strings are joined, leaving out what the server sent twice.
    Arguments,
    /// Lists are joined.
    Append,
    /// Lists are joined, but one that starts with all the items so far replaces them.
    Extend,
    /// Each value is an item of the list with this name.
    ItemOf(&'static str),
    /// Objects merge member by member.
    ByKey(Rules),
    /// A list item replaces the one that has the same value for the named member.
    ReplaceBy(&'static str),
    /// List items are pieces of reasoning blocks, whose members merge by [`block`].
    Blocks,
    /// The harshest content-filter verdict wins, at every depth.
    Harshest,
}

/// The rule for a top-level member.
pub fn response(key: &[u8]) -> Rule {
    match key {
        b"obfuscation" | b"p" => Rule::Drop,
        b"x_groq" => Rule::ByKey(plain),
        b"nvext" => Rule::ByKey(nvext),
        _ => Rule::Last,
    }
}

/// The rule for a member of a choice.
pub fn choice(key: &[u8]) -> Rule {
    match key {
        b"role" | b"top_logprobs" | b"obfuscation" => Rule::Drop,
        b"token_ids"
        | b"response_token_ids"
        | b"output_token_ids_logprobs"
        | b"output_token_sampling_mask"
        | b"output_token_sampling_logprobs" => Rule::Append,
        b"citations" => Rule::Extend,
        b"content_filter_results" | b"content_filter_result" => Rule::Harshest,
        b"nvext" => Rule::ByKey(nvext),
        _ => Rule::Last,
    }
}

/// The rule for a member of a delta.
pub fn message(key: &[u8]) -> Rule {
    match key {
        b"index" | b"obfuscation" => Rule::Drop,
        b"annotations" | b"images" | b"content_parts" | b"token_ids" => Rule::Append,
        b"reasoning_text" | b"cot_summary" | b"thinking" => Rule::Concatenate,
        b"citations" | b"copilot_references" => Rule::Extend,
        b"audio" => Rule::ByKey(audio),
        b"function_call" => Rule::ByKey(function_call),
        b"provider_specific_fields" => Rule::ByKey(provider_fields),
        b"reasoning_details" | b"thinking_blocks" => Rule::Blocks,
        b"reasoning_items" => Rule::ReplaceBy("id"),
        b"executed_tools" => Rule::ReplaceBy("index"),
        _ => Rule::Last,
    }
}

/// The fields of a whole message are not pieces, so its lists stay as they were sent.
pub fn whole_message(key: &[u8]) -> Rule {
    match message(key) {
        Rule::Blocks | Rule::ReplaceBy(_) => Rule::Last,
        _ if key == b"provider_specific_fields" => Rule::Last,
        rule => rule,
    }
}

/// The rule for a member of a reasoning block.
pub fn block(key: &[u8]) -> Rule {
    match key {
        b"format" | b"id" => Rule::First,
        b"text" | b"summary" | b"thinking" => Rule::Concatenate,
        _ => Rule::Last,
    }
}

/// The rule for a member of an object that has no special ones.
pub fn plain(_: &[u8]) -> Rule {
    Rule::Last
}

fn nvext(key: &[u8]) -> Rule {
    match key {
        b"completion_token_ids" => Rule::Append,
        _ => Rule::Last,
    }
}

fn audio(key: &[u8]) -> Rule {
    match key {
        b"id" => Rule::First,
        b"data" => Rule::Base64,
        b"transcript" => Rule::Concatenate,
        _ => Rule::Last,
    }
}

fn function_call(key: &[u8]) -> Rule {
    match key {
        b"name" => Rule::First,
        b"arguments" => Rule::Arguments,
        _ => Rule::Last,
    }
}

/// LiteLLM sends some lists here in pieces, and others whole each time they grow.
fn provider_fields(key: &[u8]) -> Rule {
    match key {
        b"citation" => Rule::ItemOf("citations"),
        b"reasoning" | b"reasoning_content" | b"reasoning_text" => Rule::Concatenate,
        b"reasoning_details" | b"thinking_blocks" => Rule::Blocks,
        b"reasoningContent" => Rule::ByKey(block),
        _ => Rule::Extend,
    }
}
