//! Gives tools the members that a schema may leave out, but that many templates count on.

use minijinja::Value;

use super::values::{Dict, List};

fn dict(value: &Value) -> Option<Dict> {
    value.downcast_object_ref::<Dict>().cloned()
}

fn default(dict: &mut Dict, key: &str, value: impl Into<Value>) {
    if dict.get(key).is_none_or(Value::is_none) {
        dict.set(key, value);
    }
}

/// Chat's list of tools, in which each function and each parameter is described in full.
pub fn completed(tools: &Value) -> Value {
    let tool = |given: Value| {
        let mut tool = dict(&given)?;
        let mut function = dict(tool.get("function")?)?;
        let mut parameters = function.get("parameters").and_then(dict).unwrap_or_default();
        default(&mut parameters, "type", "object");
        default(&mut function, "description", "");
        function.set("parameters", schema(parameters.into(), false));
        tool.set("type", "function").set("function", function);
        Some(tool.into())
    };
    List(tools.try_iter().into_iter().flatten().map(|it| tool(it.clone()).unwrap_or(it)).collect())
        .into()
}

fn schema(given: Value, is_described: bool) -> Value {
    let mut own = dict(&given).unwrap_or_default();
    // Of several types, templates can name only one.
    let branches =
        ["anyOf", "oneOf"].into_iter().filter_map(|key| own.get(key)?.try_iter().ok()).flatten();
    let types = own
        .get("type")
        .cloned()
        .into_iter()
        .chain(branches.filter_map(|it| it.get_attr("type").ok()));
    let mut types = types.flat_map(|it| {
        if it.as_str().is_some() { vec![it] } else { it.try_iter().into_iter().flatten().collect() }
    });
    let kind = types.find(|it| it.as_str().is_some_and(|it| it != "null"));
    let kind = kind.unwrap_or(if own.has("properties") { "object" } else { "string" }.into());
    if is_described {
        default(&mut own, "description", "");
    }
    if kind.as_str() == Some("array") {
        let items = own.get("items").cloned().unwrap_or_default();
        own.set("items", schema(items, false));
    }
    if kind.as_str() == Some("object") {
        let mut properties = own.get("properties").and_then(dict).unwrap_or_default();
        properties.values_mut().for_each(|it| *it = schema(it.clone(), true));
        own.set("properties", properties);
        default(&mut own, "required", List(Vec::new()));
        default(&mut own, "additionalProperties", true);
    }
    own.set("type", kind);
    own.into()
}
