//! Tables of SSE streams. Each is read whole, at every two-way cut and a byte at a time.

use super::*;
use crate::cuts::byte_cuts;
use crate::syntax::json::write::Json;
use crate::{Error, Limit, Limits};

/// Lists the parts of the block that was just completed, such as `event=a data=b`.
fn describe(decoder: &Decoder) -> String {
    let block = decoder.block();
    let retry = decoder.retry().map(|retry| retry.to_string());
    let fields = [
        ("event", Some(block.name()).filter(|name| !name.is_empty())),
        ("id", decoder.last_id().map(|id| id.as_bytes())),
        ("retry", retry.as_deref().map(str::as_bytes)),
        ("data", block.data()),
        ("stray", block.strays()),
    ];
    let parts = fields.into_iter().chain(block.comments().map(|text| ("comment", Some(text))));
    let parts =
        parts.filter_map(|(key, value)| Some(format!("{key}={}", String::from_utf8_lossy(value?))));
    parts.collect::<Vec<_>>().join(" ")
}

/// Describes each block that is not empty, and each error.
fn decode(reads: &[&[u8]], limits: &Limits, keep: Keep) -> Vec<String> {
    let (mut decoder, mut found) = (Decoder::new(limits, keep), Vec::new());
    for mut read in reads.iter().copied() {
        while !read.is_empty() {
            match decoder.advance(&mut read) {
                Ok(true) if !decoder.block().is_empty() => found.push(describe(&decoder)),
                Ok(_) => {}
                Err(Error::Limit(limit, _)) => found.push(format!("over {}", limit.name())),
                Err(error) => panic!("{error}"),
            }
        }
    }
    if decoder.flush() && !decoder.block().is_empty() {
        found.push(format!("unfinished {}", describe(&decoder)));
    }
    found
}

fn check(limits: &Limits, keep: Keep, rows: &[(&str, &str, &[&str])]) {
    for &(name, stream, expected) in rows {
        for reads in byte_cuts(stream.as_bytes()) {
            assert_eq!(decode(&reads, limits, keep), expected, "{name}: {reads:?}");
        }
    }
}

#[test]
fn fields_are_read_by_the_standard() {
    let rows: &[(&str, &str, &[&str])] = &[
        ("nothing", "", &[]),
        ("LF", "data: a\n\ndata: b\n\n", &["data=a", "data=b"]),
        ("CRLF", "data: a\r\ndata: b\r\n\r\n", &["data=a\nb"]),
        ("CR", "data: a\r\rdata: b\r\r", &["data=a", "data=b"]),
        ("LF then CR is two line ends", "data: a\n\rdata: b\n\n", &["data=a", "data=b"]),
        ("extra blank lines", "\n\ndata: a\n\n\n\n", &["data=a"]),
        ("no space", "data:a\n\n", &["data=a"]),
        ("only one space is dropped", "data:  a \n\n", &["data= a "]),
        ("only the first colon splits", "data: a: b\n\n", &["data=a: b"]),
        ("a field with no colon", "data\ndata\n\n", &["data=\n"]),
        ("Unicode's line breaks are text", "data: 水\u{2028}\n\n", &["data=水\u{2028}"]),
        ("unknown fields", "Data: a\n data: b\ndata: c\n\n", &["data=c"]),
        ("the last name wins", "event: a\nevent: b\n\n", &["event=b"]),
        ("a name does not last", "event: a\n\ndata: b\n\n", &["event=a", "data=b"]),
        ("an id lasts", "id: 1\n\ndata: a\n\n", &["id=1", "id=1 data=a"]),
        ("an id with NUL", "id: 1\nid: \0\n\n", &["id=1"]),
        ("a retry is only digits", "retry: 5\nretry: +6\nretry: 7s\n\n", &["retry=5"]),
        ("comments", ": a\ndata: b\n:\n\n", &["data=b comment=a comment="]),
        ("a byte-order mark", "\u{FEFF}data: a\n\n", &["data=a"]),
        ("a later byte-order mark", "data: a\n\u{FEFF}data: b\n\n", &["data=a"]),
        ("no blank line", "data: a\n", &["unfinished data=a"]),
        ("no line end", "data: a\n\ndata: b", &["data=a", "unfinished data=b"]),
        ("strays are dropped", "{\"error\":1}\n\n", &[]),
    ];
    check(&Limits::DEFAULT, Keep::Events, rows);
}

#[test]
fn strays_are_kept_if_they_look_like_an_error() {
    let rows: &[(&str, &str, &[&str])] = &[
        ("JSON", "{\n\"error\":1}\n\n", &["stray={\n\"error\":1}"]),
        ("HTML", "data: a\n<html>\n\n", &["data=a stray=<html>"]),
        ("an error field", "error: boom\n\n", &["stray=error: boom"]),
        ("any other field", "ping: 1\n\n", &[]),
    ];
    check(&Limits::DEFAULT, Keep::Strays, rows);
}

#[test]
fn an_event_over_the_limit_is_skipped() {
    let rows: &[(&str, &str, &[&str])] = &[
        ("at the limit", "data: 1234\n\n", &["data=1234"]),
        ("one line", "data: 12345\n\ndata: a\n\n", &["over event_bytes", "data=a"]),
        ("two lines", "data: 12\ndata: 34\ndata: 5\n\n", &["over event_bytes"]),
        ("CRLF", "data: 12345\r\ndata: a\r\n\r\ndata: b\r\n\r\n", &["over event_bytes", "data=b"]),
        ("a line with no end", "data: 12345678901234567890", &["over event_bytes"]),
    ];
    check(&Limits::DEFAULT.with(Limit::EventBytes, 10), Keep::Events, rows);
}

#[test]
fn text_cannot_leave_its_field() {
    let data = |text| Event { data: Some(text), ..Event::default() };
    let all = Event { name: Some("a"), id: Some("1"), retry: Some(5), ..data("b") };
    let rows = [
        ("all fields", all, "event=a id=1 retry=5 data=b"),
        ("empty data", data(""), "data="),
        ("a leading space", data(" a"), "data= a"),
        ("every line break", data("a\nb\rc\r\nd\n"), "data=a\nb\nc\nd\n"),
        ("data that looks like SSE", data("\n\nevent: x"), "data=\n\nevent: x"),
        (
            "a comment",
            Event { comment: Some("a\rid: 1"), ..data("b") },
            "data=b comment=a comment=id: 1",
        ),
    ];
    for (name, event, expected) in rows {
        let mut out = Vec::new();
        event.write(&mut out).unwrap();
        assert_eq!(decode(&[&out], &Limits::DEFAULT, Keep::Events), [expected], "{name}");
    }
    for refused in [Event { name: Some("a\n"), ..all }, Event { id: Some("\0"), ..all }] {
        let mut out = Vec::new();
        assert!(refused.write(&mut out).is_err() && out.is_empty(), "{refused:?}");
    }
}

#[test]
fn write_event_appends_one_whole_event() {
    let rows = [
        ("no name", "", "{}", "data: {}\n\n"),
        ("a name", "ping", "{}", "event: ping\ndata: {}\n\n"),
        ("no data", "", "", "data: \n\n"),
    ];
    for (name, event, data, expected) in rows {
        let mut out = b":\n\n".to_vec();
        write_event(&mut out, event.as_bytes(), |out| _ = out.raw(data));
        assert_eq!(String::from_utf8(out).unwrap(), format!(":\n\n{expected}"), "{name}");
    }
}
