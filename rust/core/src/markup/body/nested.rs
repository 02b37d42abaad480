//! Arguments as nested elements: `<KEY>VALUE</KEY>` for a member, and `<item>` for an array's item.
//!
//! Every tag starts with a control token, so none can stand within a value. The schema types the
//! leaves, tells an array from an object, and says what an empty element is.

use super::draft::{Bounds, Draft, Flow};
use super::value::{self, Value};
use crate::markup::input::{Decided, Input};
use crate::markup::pattern::{self, is_space};
use crate::markup::schema::{Functions, NodeId, Schema};
use crate::markup::table::Pair;
use crate::syntax::json::Kind;
use crate::tokens::classes::ByteSet;

/// An element that holds other elements.
#[derive(Clone, Debug)]
struct Container {
    key: String,
    schema: Option<NodeId>,
    is_array: bool,
    has_members: bool,
}

#[derive(Clone, Debug)]
pub(super) struct NestedReader {
    tags: &'static Pair,
    special: ByteSet,
    /// The first is the object of all the arguments.
    containers: Vec<Container>,
    leaf: Option<(String, Value)>,
    is_cut: bool,
}

impl NestedReader {
    pub fn new(tags: &'static Pair, json: &mut String) -> Self {
        let root = Container {
            key: String::new(),
            schema: Schema::ROOT,
            is_array: false,
            has_members: false,
        };
        json.push('{');
        let special = pattern::first_bytes(tags.patterns());
        Self { tags, special, containers: vec![root], leaf: None, is_cut: false }
    }

    pub fn value(&mut self) -> Option<&mut Value> {
        self.leaf.as_mut().map(|leaf| &mut leaf.1)
    }

    pub fn held_bytes(&self) -> usize {
        self.containers.len() * size_of::<Container>()
            + self.leaf.as_ref().map_or(0, |it| it.1.held_text().len())
    }

    pub fn special_bytes(&self) -> Option<ByteSet> {
        self.leaf
            .as_ref()
            .filter(|leaf| leaf.1.is_streamed())
            .map(|_| self.special.union(ByteSet::ESCAPED))
    }

    pub fn step(
        &mut self,
        input: &mut Input<'_>,
        bounds: &Bounds,
        functions: &Functions,
        draft: &mut Draft,
    ) -> Decided<Flow> {
        let json = &mut draft.arguments;
        if let Some((_, value)) = &mut self.leaf {
            let plain = input.take_until(&self.special);
            if !plain.is_empty() {
                value.push(plain, json);
                return Ok(Flow::Going);
            }
        } else if is_space(input.first()) {
            input.take(1);
            return Ok(Flow::Going);
        }
        let closer = input.find(self.tags.close)?;
        if let Some(closer) = closer.filter(|it| it.holes.key == self.innermost_key()) {
            *input = closer.rest;
            self.close_innermost(json);
        } else if bounds.start(*input)? && self.is_whole_tag(*input)? {
            return Ok(self.close_all(json));
        } else if let Some(closer) = closer {
            // A closer with the wrong key still closes something, unless nothing is open.
            *input = closer.rest;
            if self.leaf.is_some() || self.containers.len() > 1 {
                self.close_innermost(json);
            }
        } else if let Some(opener) = input.find(self.tags.open)? {
            match self.leaf {
                Some(_) => self.close_innermost(json),
                None => {
                    self.open(opener.holes.key, opener.rest, functions.schema(&draft.name), json)?;
                    *input = opener.rest;
                }
            }
        } else if let Some((_, value)) = &mut self.leaf {
            value.push(input.take_character(), json);
        } else if input.cut_within(self.tags.open).is_some() {
            (_, self.is_cut) = (input.take(input.text.len()), true);
        } else {
            return Ok(self.close_all(json));
        }
        Ok(Flow::Going)
    }

    /// A leaf that ends with the start of a tag, such as a lone bracket, keeps it as text.
    fn is_whole_tag(&self, input: Input<'_>) -> Decided<bool> {
        Ok(self.leaf.is_none() || input.has(self.tags.open)?)
    }

    fn innermost_key(&self) -> &str {
        let container = || self.containers.last().map_or("", |it| &*it.key);
        self.leaf.as_ref().map_or_else(container, |leaf| &leaf.0)
    }

    /// Opens an element, which is a container if another opens at once in `inside`.
    fn open(
        &mut self,
        key: &str,
        inside: Input<'_>,
        schema: &Schema,
        json: &mut String,
    ) -> Decided<()> {
        let inside = inside.after_space();
        let child =
            if inside.has(self.tags.close)? { None } else { inside.find(self.tags.open)? };
        let Some(parent) = self.containers.last_mut() else { return Ok(()) };
        let lead = value::lead(!parent.has_members, Some(key).filter(|_| !parent.is_array));
        let node = match parent.is_array {
            true => schema.items(parent.schema),
            false => schema.property_or_additional(parent.schema, key),
        };
        let types = schema.types(node);
        let Some(child) = child else {
            self.leaf = Some((key.into(), Value::start(lead, types, json)));
            return Ok(());
        };
        let is_array = match (types.has(Kind::Array), types.has(Kind::Object)) {
            (may_be_array, may_be_object) if may_be_array != may_be_object => may_be_array,
            _ => child.holes.key == "item",
        };
        parent.has_members = true;
        json.extend([lead.as_str(), if is_array { "[" } else { "{" }]);
        self.containers.push(Container {
            key: key.into(),
            schema: node,
            is_array,
            has_members: false,
        });
        Ok(())
    }

    fn close_innermost(&mut self, json: &mut String) {
        if let (Some((_, value)), Some(parent)) = (self.leaf.take(), self.containers.last_mut()) {
            parent.has_members |= value.end(json);
        } else if let Some(container) = self.containers.pop() {
            json.push(if container.is_array { ']' } else { '}' });
        }
    }

    fn close_all(&mut self, json: &mut String) -> Flow {
        while !self.containers.is_empty() {
            self.close_innermost(json);
        }
        Flow::Over
    }

    /// The text has ended. Says whether the arguments are whole.
    pub fn finish(&mut self, is_closed: bool, json: &mut String) -> bool {
        let is_whole = is_closed && self.leaf.is_none() && !self.is_cut;
        match self.leaf.take() {
            Some((_, value)) => value.cut(json),
            None if is_whole => _ = self.close_all(json),
            None => {}
        }
        is_whole
    }
}
