//! The members of an object that a response has no place of its own for, each merged by a [`Rule`].
//!
//! Values stay JSON text unless their rule has to look inside them. Null and empty values are never
//! kept, so a later one cannot erase an earlier value.

use std::borrow::Cow;

use indexmap::IndexMap;

use super::rules::Rule;
use super::{Arguments, Blocks, audio, verdict};
use crate::syntax::json::{self, Reader, Text, write::Json};

/// What a field costs besides its key and value: its map slot and two allocations.
const FIELD_OVERHEAD: usize = size_of::<(usize, usize, Box<[u8]>, Field)>() + 48;

/// The merged value of one member.
#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    /// Checked JSON text.
    Raw(Vec<u8>),
    /// A string that was joined from pieces.
    Text(Text),
    /// Pieces of base64, which may each have their own padding.
    Base64(Text),
    /// The arguments of a legacy `function_call`.
    Arguments(Box<Arguments>),
    /// A list of reasoning blocks.
    Blocks(Box<Blocks>),
    /// An object that was merged member by member.
    Object(Fields),
    /// A list, whose items are keyed by what identifies them.
    Items(Fields),
}

/// Up to this many keys are quicker to compare than to hash.
const FEW_FIELDS: usize = 12;

/// The members of one object, by their UTF-8 keys. Each keeps the position at which it first came.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(Members);

#[derive(Clone, Debug, PartialEq)]
enum Members {
    Few(Vec<(Box<[u8]>, Field)>),
    Many(Box<IndexMap<Box<[u8]>, Field>>),
}

impl Default for Members {
    fn default() -> Self {
        Self::Few(Vec::new())
    }
}

impl Fields {
    /// The members, in the order in which they first came.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Field)> {
        (0..).map_while(|position| self.at(position))
    }

    #[inline]
    fn at(&self, position: usize) -> Option<(&[u8], &Field)> {
        match &self.0 {
            Members::Few(list) => list.get(position).map(|(key, field)| (&**key, field)),
            Members::Many(map) => map.get_index(position).map(|(key, field)| (&**key, field)),
        }
    }

    #[inline]
    pub(super) fn at_mut(&mut self, position: usize) -> &mut Field {
        match &mut self.0 {
            Members::Few(list) => &mut list[position].1,
            Members::Many(map) => &mut map[position],
        }
    }

    #[inline]
    pub(super) fn position(&self, key: &[u8]) -> Option<usize> {
        match &self.0 {
            Members::Few(list) => list.iter().position(|(known, _)| **known == *key),
            Members::Many(map) => map.get_index_of(key),
        }
    }

    /// Whether there is a member called `key`.
    pub fn contains(&self, key: &[u8]) -> bool {
        self.position(key).is_some()
    }

    /// Whether merging a checked value by `rule` can change anything.
    pub(crate) fn is_changed_by(&self, key: &[u8], value: &[u8], rule: Rule) -> bool {
        !json::is_blank(value)
            && match rule {
                Rule::Drop => false,
                Rule::Last | Rule::First => !self.holds(key, value),
                Rule::Harshest => !self.get(key).is_some_and(|it| verdict::includes(it, value)),
                _ => true,
            }
    }

    /// Whether the member called `key` is kept whole and is exactly `value`.
    pub(super) fn holds(&self, key: &[u8], value: &[u8]) -> bool {
        matches!(self.get(key), Some(Field::Raw(known)) if known == value)
    }

    /// The member called `key`.
    pub fn get(&self, key: &[u8]) -> Option<&Field> {
        Some(self.at(self.position(key)?)?.1)
    }

    /// The JSON text of a member that is kept whole.
    pub(crate) fn raw(&self, key: &str) -> Option<&[u8]> {
        match self.get(key.as_bytes())? {
            Field::Raw(value) => Some(value),
            _ => None,
        }
    }

    /// Merges a checked JSON value by `rule`, and adds the bytes that this retains to `retained`.
    pub fn merge(&mut self, key: &[u8], value: &[u8], rule: Rule, retained: &mut usize) {
        match rule {
            Rule::Drop => {}
            _ if json::is_blank(value) => {}
            Rule::ItemOf(list) => {
                self.merge(list.as_bytes(), &[b"[", value, b"]"].concat(), Rule::Append, retained);
            }
            Rule::Last => self.slot(key, retained).replace(value, retained),
            _ => self.slot(key, retained).merge(value, rule, retained),
        }
    }

    /// The field called `key`. A new one is empty, and must be given a value.
    #[inline(always)]
    pub(crate) fn slot(&mut self, key: &[u8], retained: &mut usize) -> &mut Field {
        let position = self.position(key).unwrap_or_else(|| self.add(key, retained));
        self.at_mut(position)
    }

    /// Adds an empty field, and returns its position.
    fn add(&mut self, key: &[u8], retained: &mut usize) -> usize {
        *retained += FIELD_OVERHEAD + key.len();
        let member = (key.into(), Field::Raw(Vec::new()));
        match &mut self.0 {
            Members::Few(list) if list.len() < FEW_FIELDS => list.push(member),
            Members::Few(list) => {
                self.0 = Members::Many(Box::new(list.drain(..).chain([member]).collect()));
            }
            Members::Many(map) => _ = map.insert(member.0, member.1),
        }
        self.len() - 1
    }

    /// Merges the `wanted` members of a checked object, and objects within it, key by key.
    pub fn merge_deeply(&mut self, object: &[u8], wanted: impl Fn(&[u8]) -> bool) {
        fn deeply(_: &[u8]) -> Rule {
            Rule::ByKey(deeply)
        }
        // Nothing is accounted for here, and replacing a value subtracts its size.
        let mut retained = usize::MAX / 2;
        json::members(object, |key, value| {
            if wanted(&key.bytes()) {
                self.merge(&key.bytes(), value, Rule::ByKey(deeply), &mut retained);
            }
        });
    }

    /// Writes the members into an open object.
    #[inline]
    pub fn write_members(&self, out: &mut Vec<u8>) {
        if !self.is_empty() {
            self.iter().for_each(|(key, field)| field.write(out.key(key)));
        }
    }

    /// Whether there are no members.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    fn len(&self) -> usize {
        match &self.0 {
            Members::Few(list) => list.len(),
            Members::Many(map) => map.len(),
        }
    }
}

impl Field {
    /// Whether the value is a list or an object.
    pub fn is_container(&self) -> bool {
        match self {
            Self::Raw(text) => matches!(text[..], [b'[' | b'{', ..]),
            Self::Text(_) | Self::Base64(_) | Self::Arguments(_) => false,
            Self::Blocks(_) | Self::Object(_) | Self::Items(_) => true,
        }
    }

    /// The value, if it is a string joined from pieces.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Text(text) => Some(text.whole()),
            Self::Base64(text) => Some(audio::without_inner_padding(text.whole())),
            Self::Arguments(arguments) => Some(arguments.repaired(false)),
            _ => None,
        }
    }

    pub(crate) fn merge(&mut self, value: &[u8], rule: Rule, retained: &mut usize) {
        let string = || Reader::trusted(value).string().unwrap_or_default();
        match (rule, value[0], &mut *self) {
            (Rule::First, _, Self::Raw(first)) if !first.is_empty() => {}
            (Rule::Append | Rule::Extend, b'[', Self::Raw(list))
                if list.starts_with(b"[")
                    && !(matches!(rule, Rule::Extend) && starts_with_items(value, list)) =>
            {
                list.pop();
                list.push(b',');
                list.extend_from_slice(&value[1..]);
                *retained += raw_size(value) - 1 - json::LIST_BYTES;
            }
            (Rule::Concatenate, b'"', Self::Text(text))
            | (Rule::Base64, b'"', Self::Base64(text)) => *retained += text.append(string()),
            (Rule::Arguments, b'"', Self::Arguments(text)) => _ = text.append(string(), retained),
            (Rule::Arguments, b'{', Self::Arguments(text)) => {
                text.append_decoded(&json::write::compact_text(value), retained);
            }
            (Rule::ByKey(rules), b'{', Self::Object(fields)) => {
                json::members(value, |key, value| {
                    let key = key.bytes();
                    fields.merge(&key, value, rules(&key), retained);
                })
            }
            (Rule::ReplaceBy(name), b'[', Self::Items(items)) => json::items(value, |item| {
                // JSON text cannot start with a zero byte, so an item without the member is new.
                let unique = [&[0][..], &items.len().to_le_bytes()].concat();
                let key = json::member(item, name).filter(|key| !json::is_blank(key));
                items.merge(key.unwrap_or(&unique), item, Rule::Last, retained);
            }),
            (Rule::Blocks, b'[', Self::Blocks(blocks)) => blocks.merge(value, retained),
            (Rule::Harshest, ..) => verdict::merge(self, value, retained),
            _ => match Self::empty_for(rule, value[0]) {
                Some(empty) => self.restart(empty, value, rule, retained),
                None => self.replace(value, retained),
            },
        }
    }

    /// What `rule` gathers values in, if it takes those that start with `first_byte`.
    fn empty_for(rule: Rule, first_byte: u8) -> Option<Self> {
        Some(match (rule, first_byte) {
            (Rule::Concatenate, b'"') => Self::Text(Text::default()),
            (Rule::Base64, b'"') => Self::Base64(Text::default()),
            (Rule::Arguments, b'"' | b'{') => Self::Arguments(Box::default()),
            (Rule::ByKey(_), b'{') => Self::Object(Fields::default()),
            (Rule::ReplaceBy(_), b'[') => Self::Items(Fields::default()),
            (Rule::Blocks, b'[') => Self::Blocks(Box::default()),
            _ => return None,
        })
    }

    /// Changes the field's form. A whole value of the same type that it held is merged in first.
    pub(crate) fn restart(&mut self, empty: Self, value: &[u8], rule: Rule, retained: &mut usize) {
        let earlier = std::mem::replace(self, empty);
        *retained -= earlier.size();
        if let Self::Raw(earlier) = earlier
            && earlier.first() == value.first()
        {
            self.merge(&earlier, rule, retained);
        }
        self.merge(value, rule, retained);
    }

    fn replace(&mut self, value: &[u8], retained: &mut usize) {
        if matches!(self, Self::Raw(last) if last == value) {
            return;
        }
        *retained = *retained + raw_size(value) - self.size();
        match self {
            // A new field has no memory to use again.
            Self::Raw(last) if !last.is_empty() => value.clone_into(last),
            _ => *self = Self::Raw(value.to_vec()),
        }
    }

    /// Writes the value as JSON.
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Raw(raw) => _ = out.raw(raw),
            Self::Text(_) | Self::Base64(_) | Self::Arguments(_) => {
                out.string(&*self.text().unwrap_or_default());
            }
            Self::Object(fields) => {
                fields.write_members(out.raw("{"));
                out.raw("}");
            }
            Self::Items(items) => {
                out.raw("[");
                items.iter().for_each(|(_, item)| item.write(out.comma()));
                out.raw("]");
            }
            Self::Blocks(blocks) => {
                out.raw("[");
                blocks.iter().for_each(|block| block.write(out.comma()));
                out.raw("]");
            }
        }
    }

    fn size(&self) -> usize {
        match self {
            Self::Raw(raw) => raw_size(raw),
            Self::Text(text) | Self::Base64(text) => text.settled().len(),
            Self::Arguments(arguments) => arguments.size(),
            Self::Blocks(blocks) => blocks.size(),
            Self::Object(fields) | Self::Items(fields) => {
                fields.iter().map(|(key, field)| FIELD_OVERHEAD + key.len() + field.size()).sum()
            }
        }
    }
}

/// What a whole value costs: its text, and the objects that a result makes of it.
fn raw_size(value: &[u8]) -> usize {
    value.len() + json::object_bytes(value)
}

/// Whether the checked list `longer` starts with all the items of `list`, spelled the same.
fn starts_with_items(longer: &[u8], list: &[u8]) -> bool {
    let rest = longer.strip_prefix(&list[..list.len() - 1]).map(<[u8]>::trim_ascii_start);
    matches!(rest, Some([b',' | b']', ..]))
}
