//! How fields without a place of their own merge across chunks. A provider quirk is a line here.

/// The rules for the members of one object.
pub type Rules = fn(&[u8]) -> Rule;

/// Null and empty values never reach a rule. A value of the wrong type is merged as `Last`.
#[derive(Clone, Copy)]
pub enum Rule {
    Last,
    First,
    /// Padding, or a value that describes only its own chunk.
    Drop,
    /// Strings are joined.
    Concatenate,
    /// Lists are joined.
    Append,
    /// Objects merge member by member.
    ByKey(Rules),
    /// List items that agree on the named members are one item.
    Items(&'static [&'static str], &'static Rule),
}

pub fn response(key: &[u8]) -> Rule {
    match key {
        b"obfuscation" | b"p" => Rule::Drop,
        b"x_groq" => Rule::ByKey(plain),
        b"nvext" => Rule::ByKey(nvext),
        _ => Rule::Last,
    }
}

pub fn choice(key: &[u8]) -> Rule {
    match key {
        b"role" | b"top_logprobs" | b"obfuscation" => Rule::Drop,
        b"token_ids" => Rule::Append,
        b"nvext" => Rule::ByKey(nvext),
        _ => Rule::Last,
    }
}

pub fn message(key: &[u8]) -> Rule {
    match key {
        b"token_id" | b"index" | b"obfuscation" => Rule::Drop,
        b"annotations" | b"images" | b"content_parts" => Rule::Append,
        b"audio" => Rule::ByKey(audio),
        b"function_call" => Rule::ByKey(function_call),
        b"reasoning_details" => Rule::Items(&["index", "type"], &Rule::ByKey(reasoning_detail)),
        b"executed_tools" => Rule::Items(&["index"], &Rule::Last),
        _ => Rule::Last,
    }
}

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
        b"data" | b"transcript" => Rule::Concatenate,
        _ => Rule::Last,
    }
}

fn function_call(key: &[u8]) -> Rule {
    match key {
        b"name" => Rule::First,
        b"arguments" => Rule::Concatenate,
        _ => Rule::Last,
    }
}

fn reasoning_detail(key: &[u8]) -> Rule {
    match key {
        b"format" | b"id" => Rule::First,
        b"text" | b"summary" => Rule::Concatenate,
        _ => Rule::Last,
    }
}
