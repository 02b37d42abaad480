//! Passes over what a frame repeats of the one before it.
//!
//! A cumulative frame starts each of its lists, and its text, with the same bytes as the last frame
//! did. Those bytes have been checked once, so they are only compared, and parsing starts after
//! them. This is a cache: without it, a frame is parsed in full and gives the same result.

use crate::syntax::json::{Reader, Result, Str};

/// The start of a list or string as an earlier frame spelled it, without its closing byte.
#[derive(Clone, Debug, Default)]
pub(super) struct Prefix {
    spelling: Vec<u8>,
    /// The number of items in it, or of bytes in its decoded text.
    count: usize,
}

/// A checked list. A missing one is empty.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct List<'a> {
    /// Its JSON, or nothing if it has no items.
    pub json: &'a [u8],
    /// The number of its items.
    pub count: usize,
    repeated_bytes: usize,
    repeated_items: usize,
}

/// A checked string, of which only the end may have been parsed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Text<'a> {
    json: &'a [u8],
    repeated_bytes: usize,
    /// The decoded length of the part that was only compared.
    pub repeated_length: usize,
    /// What follows that part.
    pub rest: Str<'a>,
}

impl Prefix {
    /// The number of bytes that are kept.
    pub fn size(&self) -> usize {
        self.spelling.len()
    }

    /// Reads a list that may start with this prefix.
    pub fn list<'a>(&self, reader: &mut Reader<'a>) -> Result<List<'a>> {
        let mut list = List::default();
        let json = reader.spanned(|reader| {
            let mut ahead = reader.clone();
            // The byte after the prefix shows that its last item is not the start of a longer number.
            if self.count == 0
                || !ahead.eat(&self.spelling)
                || !matches!(ahead.rest(), [b',' | b']', ..])
            {
                return reader.array(|reader| reader.skip().map(|_| list.count += 1));
            }
            *reader = ahead;
            (list.repeated_bytes, list.repeated_items) = (self.size(), self.count);
            list.count = self.count;
            reader.rest_of_array(|reader| reader.skip().map(|_| list.count += 1))
        })?;
        Ok(List { json: if list.count == 0 { &[] } else { json }, ..list })
    }

    /// Reads a string that may start with this prefix.
    pub fn text<'a>(&self, reader: &mut Reader<'a>) -> Result<Text<'a>> {
        let (mut rest, mut repeated) = (Str::default(), (0, 0));
        let json = reader.spanned(|reader| {
            rest = if self.count > 0 && reader.eat(&self.spelling) {
                repeated = (self.size(), self.count);
                reader.rest_of_string()?
            } else {
                reader.string()?
            };
            Ok(())
        })?;
        Ok(Text { json, repeated_bytes: repeated.0, repeated_length: repeated.1, rest })
    }

    /// Becomes the start of `list`, which was read with this prefix.
    pub fn follow_list(&mut self, list: &List<'_>) {
        self.follow(list.json, list.repeated_bytes, list.count);
    }

    /// Becomes the start of `text`, which was read with this prefix and decodes to `length` bytes.
    pub fn follow_text(&mut self, text: &Text<'_>, length: usize) {
        self.follow(text.json, text.repeated_bytes, length);
    }

    fn follow(&mut self, json: &[u8], repeated_bytes: usize, count: usize) {
        if let Some((_, open)) = json.split_last() {
            self.spelling.truncate(repeated_bytes);
            self.spelling.extend_from_slice(&open[repeated_bytes..]);
            self.count = count;
        }
    }
}

impl<'a> List<'a> {
    /// Reads the items after the first `seen`.
    pub fn items_after<T>(
        &self,
        seen: usize,
        mut read: impl FnMut(&mut Reader<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        if self.count <= seen {
            return Ok(Vec::new());
        }
        let resumes = (1..=seen).contains(&self.repeated_items);
        let mut position = if resumes { self.repeated_items } else { 0 };
        let mut items = Vec::with_capacity(self.count - seen);
        let item = |reader: &mut Reader<'a>| {
            position += 1;
            match position > seen {
                true => read(reader).map(|item| items.push(item)),
                false => reader.skip().map(drop),
            }
        };
        match resumes {
            true => Reader::trusted(&self.json[self.repeated_bytes..]).rest_of_array(item)?,
            false => Reader::trusted(self.json).array(item)?,
        }
        Ok(items)
    }
}

impl<'a> Text<'a> {
    /// All of the string.
    pub fn whole(&self) -> Str<'a> {
        match self.repeated_bytes {
            0 => self.rest,
            _ => Reader::trusted(self.json).string().unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The prefixes here are not JSON, so any attempt to parse them again would fail.
    #[test]
    fn a_prefix_is_compared_and_not_parsed() {
        let prefix = Prefix { spelling: b"[?,?".to_vec(), count: 2 };
        let list = prefix.list(&mut Reader::trusted(b"[?,?,7, 8]")).unwrap();
        assert_eq!((list.count, list.items_after(2, Reader::integer)), (4, Ok(vec![7, 8])));

        let prefix = Prefix { spelling: br#""\?"#.to_vec(), count: 1 };
        let text = prefix.text(&mut Reader::trusted(br#""\?new""#)).unwrap();
        assert_eq!((text.repeated_length, &*text.rest.decode()), (1, "new"));
    }

    #[test]
    fn a_longer_number_is_no_repeat() {
        let prefix = Prefix { spelling: b"[1,2".to_vec(), count: 2 };
        let list = prefix.list(&mut Reader::trusted(b"[1,23,4]")).unwrap();
        assert_eq!(list.items_after(1, Reader::integer), Ok(vec![23, 4]));
    }
}
