//! Any request is refused, or goes to each API and parses there with its texts, calls and results.
//!
//! serde_json reads both bodies, so the judge shares no code with what it judges.

use serde_json::Value;
use tokenwire_core::Limits;
use tokenwire_core::api::Request;
use tokenwire_core::api::request::{Server, Target};
use tokenwire_core::model::event::Api;

pub const APIS: [Api; 3] = [Api::Chat, Api::Messages, Api::Responses];

/// What a body shows to a model.
#[derive(Debug, Default)]
struct Said {
    /// The texts of messages and of results.
    texts: Vec<String>,
    /// Each call's arguments, or `None` where they are no object.
    calls: Vec<Option<Value>>,
    results: usize,
}

impl Said {
    fn of(api: Api, body: &Value) -> Self {
        let mut said = Self::default();
        let (system, turns) = match api {
            Api::Chat => (&Value::Null, &body["messages"]),
            Api::Messages => (&body["system"], &body["messages"]),
            _ => (&body["instructions"], &body["input"]),
        };
        said.content(api, system);
        said.texts.extend(turns.as_str().map(String::from));
        items(turns).for_each(|turn| said.turn(api, turn));
        said
    }

    fn turn(&mut self, api: Api, turn: &Value) {
        match (api, turn["type"].as_str().unwrap_or_default()) {
            (Api::Responses, "function_call") => self.call(&turn["arguments"]),
            (Api::Responses, "custom_tool_call") => self.free_text(&turn["input"]),
            (Api::Responses, "tool_search_call") if turn["execution"] == "client" => {
                self.call(&turn["arguments"]);
            }
            (Api::Responses, "function_call_output" | "custom_tool_call_output") => {
                self.results += 1;
                self.content(api, &turn["output"]);
            }
            (Api::Responses, "" | "message") if !turn["role"].is_string() => {}
            (Api::Responses, "" | "message" | "agent_message") | (Api::Chat | Api::Messages, _) => {
                self.content(api, &turn["content"]);
            }
            _ => {}
        }
        self.results += usize::from(api == Api::Chat && turn["role"] == "tool");
        if api == Api::Chat && turn["role"] == "assistant" {
            self.texts.extend(turn["refusal"].as_str().map(String::from));
            for call in items(&turn["tool_calls"]) {
                match call["type"] == "custom" {
                    true => self.free_text(&call["custom"]["input"]),
                    false => self.call(&call["function"]["arguments"]),
                }
            }
            if !turn["function_call"].is_null() {
                self.call(&turn["function_call"]["arguments"]);
            }
        }
    }

    fn content(&mut self, api: Api, content: &Value) {
        self.texts.extend(content.as_str().map(String::from));
        for part in items(content) {
            match part["type"].as_str().unwrap_or_default() {
                "text" | "input_text" | "output_text" => self.content(api, &part["text"]),
                "tool_use" if api == Api::Messages => self.call(&part["input"]),
                "tool_result" if api == Api::Messages => {
                    self.results += 1;
                    self.content(api, &part["content"]);
                }
                _ => self.texts.extend(part.as_str().map(String::from)),
            }
        }
    }

    fn call(&mut self, arguments: &Value) {
        let decoded = arguments.as_str().and_then(|it| serde_json::from_str(it).ok());
        self.calls.push(Some(decoded.unwrap_or(arguments.clone())).filter(Value::is_object));
    }

    fn free_text(&mut self, input: &Value) {
        self.calls.push(input.is_string().then(|| serde_json::json!({"input": input})));
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Checks `body` as a request of `api`, and returns how many translations it has.
pub fn check(api: Api, body: &[u8], server: Option<&Server>) -> usize {
    let Ok(request) = Request::parse(api, body.to_vec(), &Limits::DEFAULT) else { return 0 };
    let given = serde_json::from_slice(body).ok().map(|it| Said::of(api, &it));
    let (shown, mut translations) = (String::from_utf8_lossy(body), 0);
    for target in APIS {
        let written = match request.write(&Target { api: target, server, model: Some("other") }) {
            Ok(written) => written,
            Err(error) => {
                assert!(error.param.is_some(), "{error} has no name: {shown}");
                continue;
            }
        };
        written.dropped();
        // What serde_json cannot read, such as NaN, must only be survived.
        let Some(given) = &given else { continue };
        let story = format!("{shown}\nto {target:?}\n{}", String::from_utf8_lossy(&written.body));
        let json: Value = serde_json::from_slice(&written.body).expect(&story);
        assert_eq!(json["model"], "other", "{story}");
        // A client's own API is also given what tokenwire cannot read.
        if target == api && request.conversation().refusal.is_some() {
            continue;
        }
        let found = Said::of(target, &json);
        let all = found.texts.concat();
        for text in given.texts.iter().filter(|it| !it.starts_with("x-anthropic-billing-header:")) {
            assert!(all.contains(text.trim()), "{text:?} is lost: {story}");
        }
        assert_eq!(found.calls.len(), given.calls.len(), "{story}");
        for (found, given) in found.calls.iter().zip(&given.calls) {
            assert!(given.is_none() || found == given, "{story}");
        }
        if target != api {
            assert!(found.calls.iter().all(Option::is_some), "{story}");
            assert!(found.results <= found.calls.len(), "a result has no call: {story}");
            let again = Request::parse(target, written.body.clone(), &Limits::NONE);
            let again = again.unwrap_or_else(|error| panic!("{error}: {story}"));
            assert_eq!(again.conversation().calls, found.calls.len(), "{story}");
            translations += 1;
        }
    }
    translations
}
