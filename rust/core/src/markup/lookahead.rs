//! Waiting, past white space, for one of a few markers.

/// More white space than this is taken to be text.
const MAX_SPACE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Seen {
    Undecided,
    Marker(&'static str),
    Other,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Lookahead {
    text: String,
    /// The length of the white space that `text` starts with.
    space: usize,
}

impl Lookahead {
    /// Consumes input until it is clear what comes. Any of `separators` counts as white space.
    pub fn advance(
        &mut self,
        input: &mut &str,
        markers: &[&'static str],
        separators: &str,
    ) -> Seen {
        while let Some(character) = input.chars().next() {
            *input = &input[character.len_utf8()..];
            let is_space = character.is_ascii_whitespace() || separators.contains(character);
            let leading = is_space && self.space == self.text.len() && self.space < MAX_SPACE;
            self.text.push(character);
            if leading {
                self.space = self.text.len();
            } else if let Some(marker) = markers.iter().find(|&&marker| marker == self.partial()) {
                return Seen::Marker(marker);
            } else if !markers.iter().any(|marker| marker.starts_with(self.partial())) {
                return Seen::Other;
            }
        }
        Seen::Undecided
    }

    /// What has come after the white space.
    pub fn partial(&self) -> &str {
        &self.text[self.space..]
    }

    /// Returns all that was consumed, and starts afresh.
    pub fn drain(&mut self) -> String {
        std::mem::take(self).text
    }
}
