//! Reads and checks numbers. Their lengths vary at random, so digits are taken eight at a time, which
//! spares the processor a wrong guess about where each number ends.

use super::{Fault, Reader, Result};

const ONES: u64 = u64::from_ne_bytes([1; 8]);

/// Each byte's decimal digits, packed little-endian, and their count.
const DECIMALS: [(u32, u32); 256] = {
    let mut table = [(0, 0); 256];
    let mut byte = 0;
    while byte < 256 {
        let count = 1 + (byte >= 10) as u32 + (byte >= 100) as u32;
        let padded = 0x30_3030 | (byte / 100) | ((byte / 10 % 10) << 8) | ((byte % 10) << 16);
        table[byte as usize] = (padded >> (24 - 8 * count), count);
        byte += 1;
    }
    table
};

/// The value of each byte of `word` as a digit, and how many of the first bytes are digits.
#[inline(always)]
fn leading_digits(word: [u8; 8]) -> (u64, usize) {
    // Only a digit is now below 10. A carry can only spoil the bytes after one that is not.
    let values = u64::from_le_bytes(word) ^ (ONES * u64::from(b'0'));
    let others = (values.wrapping_add(ONES * (0x80 - 10)) | values) & (ONES << 7);
    (values, others.trailing_zeros() as usize / 8)
}

/// How many digits `bytes` start with.
#[inline(always)]
pub fn count_digits(bytes: &[u8]) -> usize {
    let (words, tail) = bytes.as_chunks();
    for (position, &word) in words.iter().enumerate() {
        if let (_, count @ ..8) = leading_digits(word) {
            return 8 * position + count;
        }
    }
    8 * words.len() + tail.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

/// The value and length of an integer of up to seven digits that ends an item, such as a token id.
#[inline(always)]
fn short_integer(word: [u8; 8]) -> Option<(i64, usize)> {
    let (digits, count @ 1..8) = leading_digits(word) else { return None };
    if !matches!(word[count], b',' | b'}' | b']') || (word[0] == b'0' && count > 1) {
        return None;
    }
    // Zeros are shifted in before the digits. Neighbours are then joined into pairs, fours and eight.
    let digits = digits << (64 - 8 * count);
    let pairs = (digits.wrapping_mul(10) + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    Some((((fours & 0xFFFF) * 10_000 + (fours >> 32)) as i64, count))
}

impl Reader<'_> {
    /// Consumes the rest of an opened array if it is exactly `bytes`, compactly spelled.
    #[inline(always)]
    pub fn eat_byte_list(&mut self, bytes: &[u8]) -> bool {
        let rest = self.rest();
        let mut length = 0;
        for (position, &byte) in bytes.iter().enumerate() {
            let Some(&found) = rest.get(length..).and_then(<[u8]>::first_chunk) else {
                return false;
            };
            let (digits, count) = DECIMALS[usize::from(byte)];
            let end = if position + 1 == bytes.len() { b']' } else { b',' };
            let wanted = digits | u32::from(end) << (8 * count);
            if (u32::from_le_bytes(found) ^ wanted) << (24 - 8 * count) != 0 {
                return false;
            }
            length += count as usize + 1;
        }
        self.position += length;
        length != 0
    }

    /// Reads any number as the nearest float.
    #[inline]
    pub fn float(&mut self) -> Result<f64> {
        self.peek();
        let rest = self.rest();
        let (value, length) = match rest {
            [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..] => {
                fast_float2::parse_partial(rest).map_err(|_| Fault::Expected(&"a number"))?
            }
            _ => return self.non_finite(),
        };
        self.position += length;
        Ok(value)
    }

    /// Like [`float`](Self::float), but refuses what [`skip`](Self::skip) does, such as `01` or `1.`.
    #[inline]
    pub fn strict_float(&mut self) -> Result<f64> {
        self.peek();
        if !matches!(self.rest(), [b'-', b'0'..=b'9', b'.', b'0'..=b'9', ..]) {
            let mut number = self.clone();
            number.skip_number()?;
            if number.rest().first().is_some_and(u8::is_ascii_digit) {
                return Err(Fault::Expected(&"a number"));
            }
        }
        self.float()
    }

    /// Reads NaN or an infinity, as Python's `json.dumps` spells them.
    fn non_finite(&mut self) -> Result<f64> {
        [("NaN", f64::NAN), ("Infinity", f64::INFINITY), ("-Infinity", f64::NEG_INFINITY)]
            .into_iter()
            .find_map(|(spelling, value)| self.eat(spelling.as_bytes()).then_some(value))
            .ok_or(Fault::Expected(&"a number"))
    }

    /// Reads an integer that fits in `T`. A fraction or an exponent is a fault.
    #[inline(always)]
    pub fn integer<T: TryFrom<i64>>(&mut self) -> Result<T> {
        // Most are an index or a count of nothing.
        if let [digit @ b'0'..=b'9', b',' | b'}', ..] = self.rest()
            && let Ok(value) = T::try_from(i64::from(digit - b'0'))
        {
            self.position += 1;
            return Ok(value);
        }
        self.any_integer()
    }

    #[inline]
    fn any_integer<T: TryFrom<i64>>(&mut self) -> Result<T> {
        const FAULT: Fault = Fault::Expected(&"an integer in range");
        if let Some((value, length)) = self.rest().first_chunk().copied().and_then(short_integer) {
            let value = T::try_from(value).map_err(|_| FAULT)?;
            self.position += length;
            return Ok(value);
        }
        let negative = self.peek() == b'-';
        let first = self.position + usize::from(negative);
        let (mut end, mut value) = (first, 0i64);
        while let Some(digit @ b'0'..=b'9') = self.bytes.get(end) {
            let tens = value.checked_mul(10).ok_or(FAULT)?;
            value = tens.checked_add(i64::from(digit - b'0')).ok_or(FAULT)?;
            end += 1;
        }
        let padded = end > first + 1 && self.bytes[first] == b'0';
        if end == first || padded || matches!(self.bytes.get(end), Some(b'.' | b'e' | b'E')) {
            return Err(FAULT);
        }
        let value = T::try_from(if negative { -value } else { value }).map_err(|_| FAULT)?;
        self.position = end;
        Ok(value)
    }

    /// Reads an array of integers that fit in `T`.
    pub fn integers<T: TryFrom<i64>>(&mut self) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.array(|reader| reader.integer().map(|item| items.push(item))).map(|()| items)
    }

    #[inline]
    fn digits(&mut self) -> Result<()> {
        let count = count_digits(self.rest());
        self.position += count;
        if count == 0 { Err(Fault::Expected(&"a digit")) } else { Ok(()) }
    }

    #[inline(always)]
    pub(super) fn skip_number(&mut self) -> Result<()> {
        let rest = self.rest();
        let digits = count_digits(rest);
        if matches!((digits, rest), (1, _) | (2.., [b'1'..=b'9', ..]))
            && matches!(rest.get(digits), Some(b',' | b'}' | b']'))
        {
            self.position += digits;
            return Ok(());
        }
        self.skip_any_number()
    }

    /// Checks a number that starts with the very next byte.
    #[inline]
    pub fn skip_any_number(&mut self) -> Result<()> {
        match self.rest() {
            // Nearly every logprob starts in this way.
            [b'-', b'0'..=b'9', b'.', ..] => self.position += 2,
            [b'N' | b'I', ..] | [b'-', b'I', ..] => return self.non_finite().map(drop),
            _ => {
                self.eat(b"-");
                if !self.eat(b"0") {
                    self.digits()?;
                }
            }
        }
        if self.eat(b".") {
            self.digits()?;
        }
        if self.eat(b"e") || self.eat(b"E") {
            let _ = self.eat(b"+") || self.eat(b"-");
            self.digits()?;
        }
        Ok(())
    }
}
