//! Reads Vertex's `createTime`.

/// The seconds since 1970 of a time such as `2026-04-02T17:03:50.399550Z`. Protobuf writes only UTC.
pub fn seconds(time: &str) -> Option<i64> {
    let mut fields = time.strip_suffix('Z')?.split(['-', 'T', ':', '.']);
    let mut next = || fields.next()?.parse::<u16>().ok().map(i64::from);
    let (year, month, day) = (next()?, next()?, next()?);
    // In years that start with March, a leap day comes last and moves no other.
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let days = 365 * year + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day;
    const DAYS_TO_1970: i64 = 719_469;
    Some((((days - DAYS_TO_1970) * 24 + next()?) * 60 + next()?) * 60 + next()?)
}
