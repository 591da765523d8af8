//! Users' text, made fit to be a name or part of a message.

/// Cuts `text` to `most_bytes`, ending in an ellipsis if anything was lost.
pub(crate) fn shorten(text: &str, most_bytes: usize) -> String {
    if text.len() <= most_bytes {
        return text.to_owned();
    }
    let end = text.floor_char_boundary(most_bytes - '…'.len_utf8());
    format!("{}…", &text[..end])
}

/// A stand-in for a character that would drive a terminal or is illegal in XML.
pub(crate) fn visible(character: char) -> char {
    const CONTROL_PICTURES: u32 = 0x2400;
    let picture = match character {
        '\0'..='\x1f' => char::from_u32(CONTROL_PICTURES + u32::from(character)),
        '\x7f'..='\u{9f}' | '\u{fffe}' | '\u{ffff}' => None,
        _ => Some(character),
    };
    picture.unwrap_or(char::REPLACEMENT_CHARACTER)
}

pub(crate) fn one_line(text: &str) -> String {
    text.chars().map(visible).collect()
}
