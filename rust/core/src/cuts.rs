//! The ways in which table tests cut their input, since no result may depend on the cut.

/// Gives `bytes` whole, then in two pieces at every offset, and then a byte at a time.
pub fn byte_cuts(bytes: &[u8]) -> impl Iterator<Item = Vec<&[u8]>> {
    let halves = (0..=bytes.len()).map(|cut| vec![&bytes[..cut], &bytes[cut..]]);
    [vec![bytes]].into_iter().chain(halves).chain([bytes.chunks(1).collect()])
}

/// Like [`byte_cuts`] for text, which is cut only between characters.
pub fn text_cuts(text: &str) -> impl Iterator<Item = Vec<&str>> {
    let halves = (0..=text.len()).filter_map(|cut| text.split_at_checked(cut));
    let halves = halves.map(|(first, second)| vec![first, second]);
    [vec![text]].into_iter().chain(halves).chain([text.split_inclusive(|_| true).collect()])
}
