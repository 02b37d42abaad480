//! JSON members merged by [`Rule`].

use indexmap::IndexMap;

use super::rules::{Rule, Rules};
use crate::chunk::Member;
use crate::json::{self, Reader, Text, write::Json};

/// What a field costs besides its key and value: its map slot and two allocations.
const FIELD_OVERHEAD: usize = size_of::<(usize, usize, Box<[u8]>, Field)>() + 48;

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    /// Checked JSON text.
    Raw(Vec<u8>),
    Text(Text),
    Object(Fields),
    /// A list, whose items are keyed by what identifies them.
    Items(Fields),
}

/// Keys are UTF-8. Boxed, because most choices and messages have no such fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(Option<Box<IndexMap<Box<[u8]>, Field>>>);

impl Fields {
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &Field)> {
        self.0.iter().flat_map(|map| map.iter()).map(|(key, field)| (&**key, field))
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.0.as_ref().is_some_and(|map| map.contains_key(key))
    }

    /// Merges `members`, adding what that keeps to `kept`.
    #[inline]
    pub fn merge_all(&mut self, members: &[Member<'_>], rules: Rules, kept: &mut usize) {
        for member in members {
            let key = member.key.bytes();
            self.merge(&key, member.value, rules(&key), kept);
        }
    }

    pub fn merge(&mut self, key: &[u8], value: &[u8], rule: Rule, kept: &mut usize) {
        if matches!(rule, Rule::Drop) || json::is_blank(value) {
            return;
        }
        let map = self.0.get_or_insert_default();
        // Comparing a few keys is quicker than hashing one.
        let position = match map.len() {
            ..8 => map.keys().position(|known| **known == *key),
            _ => map.get_index_of(key),
        };
        let position = position.unwrap_or_else(|| {
            *kept += FIELD_OVERHEAD + key.len();
            map.insert_full(key.into(), Field::Raw(Vec::new())).0
        });
        map[position].merge(value, rule, kept);
    }

    /// Merges the `wanted` members of a checked object, and objects within it, key by key.
    pub fn merge_deeply(&mut self, object: &[u8], wanted: impl Fn(&[u8]) -> bool) {
        fn deeply(_: &[u8]) -> Rule {
            Rule::ByKey(deeply)
        }
        // Nothing is accounted for here, and replacing a value subtracts its size.
        let mut kept = usize::MAX / 2;
        json::members(object, |key, value| {
            if wanted(&key.bytes()) {
                self.merge(&key.bytes(), value, Rule::ByKey(deeply), &mut kept);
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

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |map| map.len())
    }
}

impl Field {
    fn merge(&mut self, value: &[u8], rule: Rule, kept: &mut usize) {
        match (rule, value[0], &mut *self) {
            (Rule::First, _, Self::Raw(first)) if !first.is_empty() => {}
            (Rule::Append, b'[', Self::Raw(list)) if list.starts_with(b"[") => {
                list.pop();
                list.push(b',');
                list.extend_from_slice(&value[1..]);
                *kept += value.len() - 1;
            }
            (Rule::Concatenate, b'"', Self::Text(text)) => {
                *kept += text.append(Reader::trusted(value).string().unwrap_or_default());
            }
            (Rule::Concatenate, b'{', Self::Text(text)) => {
                let spelled = json::write::compact_text(value);
                text.push_str(&spelled);
                *kept += spelled.len();
            }
            (Rule::ByKey(rules), b'{', Self::Object(fields)) => {
                json::members(value, |key, value| {
                    let key = key.bytes();
                    fields.merge(&key, value, rules(&key), kept);
                })
            }
            (Rule::Items(names, rule), b'[', Self::Items(items)) => json::items(value, |item| {
                let identity = items.identify(item, names);
                items.merge(&identity, item, *rule, kept);
            }),
            (Rule::Concatenate, b'"' | b'{', _) => {
                self.restart(Self::Text(Text::default()), value, rule, kept)
            }
            (Rule::ByKey(_), b'{', _) => {
                self.restart(Self::Object(Fields::default()), value, rule, kept)
            }
            (Rule::Items(..), b'[', _) => {
                self.restart(Self::Items(Fields::default()), value, rule, kept)
            }
            (_, _, Self::Raw(last)) => {
                *kept = *kept + value.len() - last.len();
                value.clone_into(last);
            }
            _ => self.restart(Self::Raw(Vec::new()), value, rule, kept),
        }
    }

    fn restart(&mut self, empty: Self, value: &[u8], rule: Rule, kept: &mut usize) {
        *kept -= std::mem::replace(self, empty).size();
        self.merge(value, rule, kept);
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Raw(raw) => out.raw(raw),
            Self::Text(text) => out.string(&*text.whole()),
            Self::Object(fields) => {
                fields.write_members(out.raw("{"));
                out.raw("}")
            }
            Self::Items(items) => {
                out.raw("[");
                items.iter().for_each(|(_, item)| item.write(out.comma()));
                out.raw("]")
            }
        };
    }

    fn size(&self) -> usize {
        match self {
            Self::Raw(raw) => raw.len(),
            Self::Text(text) => text.settled().len(),
            Self::Object(fields) | Self::Items(fields) => {
                fields.iter().map(|(key, field)| FIELD_OVERHEAD + key.len() + field.size()).sum()
            }
        }
    }
}

impl Fields {
    /// The key of `item` in a list. An item that lacks the first of `names` continues the latest
    /// item if it agrees on the others and has the same `id` or none; else it is new.
    fn identify(&self, item: &[u8], names: &[&str]) -> Vec<u8> {
        let named = |name: &&str| json::member(item, name).filter(|value| !json::is_blank(value));
        let mut identity = Vec::new();
        for value in names.iter().rev().map(named) {
            identity.extend(value.unwrap_or_default().iter().chain(b"\n"));
        }
        if names.first().and_then(named).is_some() {
            return identity;
        }
        if let Some((key, Field::Object(latest))) = self.0.as_ref().and_then(|map| map.last())
            && key.starts_with(&identity)
            && named(&"id").is_none_or(|id| latest.id().is_none_or(|known| known == id))
        {
            return key.to_vec();
        }
        identity.extend(self.len().to_le_bytes());
        identity
    }

    fn id(&self) -> Option<&[u8]> {
        match self.0.as_ref()?.get(&b"id"[..])? {
            Field::Raw(id) => Some(id),
            _ => None,
        }
    }
}
