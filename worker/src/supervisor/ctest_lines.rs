//! Output as CTest's patterns see it: a NUL ends a line too, carriage returns before a line's end
//! are dropped, and the last line has its end whether or not the test printed one.

#[derive(Default)]
pub(super) struct CtestLines {
    held_returns: u64,
    is_in_line: bool,
}

impl CtestLines {
    pub fn push(&mut self, bytes: &[u8], mut pass_on: impl FnMut(&[u8])) {
        for piece in bytes.split_inclusive(|byte| b"\n\0\r".contains(byte)) {
            let (text, end) = match piece.split_last() {
                Some((end @ (b'\n' | b'\0' | b'\r'), text)) => (text, Some(*end)),
                _ => (piece, None),
            };
            if !text.is_empty() {
                (0..std::mem::take(&mut self.held_returns)).for_each(|_| pass_on(b"\r"));
                pass_on(text);
            }
            self.is_in_line = matches!(end, None | Some(b'\r'));
            self.held_returns =
                if self.is_in_line { self.held_returns + u64::from(end.is_some()) } else { 0 };
            if !self.is_in_line {
                pass_on(b"\n");
            }
        }
    }

    pub fn finish(self) -> &'static [u8] {
        if self.is_in_line { b"\n" } else { b"" }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_do_not_depend_on_where_the_output_is_split() {
        let output = b"a\r\r\nb\rc\0\nd";
        for split in 0..=output.len() {
            let (mut lines, mut seen) = (CtestLines::default(), Vec::new());
            for part in [&output[..split], &output[split..]] {
                lines.push(part, |text| seen.extend_from_slice(text));
            }
            assert_eq!([&seen, lines.finish()].concat(), b"a\nb\rc\n\nd\n");
        }
    }
}
