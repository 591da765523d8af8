//! Walking one XML document. Only XML's own five entities are known, so nothing can expand.

use quick_xml::errors::{Error, IllFormedError};
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::{BytesRef, BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::diagnostic::Fault;

const DEEPEST: usize = 64;

pub struct Xml<'a> {
    reader: Reader<&'a [u8]>,
    length: usize,
    depth: usize,
}

pub struct Element<'a> {
    start: BytesStart<'a>,
    offset: usize,
}

impl<'a> Xml<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        Self { reader, length: text.trim_end().len(), depth: 0 }
    }

    pub fn offset(&self) -> usize {
        self.reader.buffer_position() as usize
    }

    /// The next child of the open element, which is then the open one, or `None` at its end. Text
    /// on the way is added to `text`.
    pub fn child(&mut self, text: &mut String) -> Result<Option<Element<'a>>, Fault> {
        loop {
            let offset = self.offset();
            let fault = |error: &dyn std::error::Error| Fault::new(offset, error.to_string());
            match self.reader.read_event() {
                Ok(Event::Start(_)) if self.depth == DEEPEST => {
                    return Err(Fault::new(offset, format!("elements nest over {DEEPEST} deep")));
                }
                Ok(Event::Start(start)) => {
                    self.depth += 1;
                    return Ok(Some(Element { start, offset }));
                }
                Ok(Event::End(_)) => {
                    self.depth -= 1;
                    return Ok(None);
                }
                Ok(Event::Text(part)) => *text += &part.xml10_content().map_err(|e| fault(&e))?,
                Ok(Event::CData(part)) => *text += &part.xml10_content().map_err(|e| fault(&e))?,
                Ok(Event::GeneralRef(name)) => push_entity(text, &name, offset)?,
                Ok(Event::Eof) if self.depth == 0 => return Ok(None),
                Ok(Event::Eof) => return Err(self.cut_short()),
                Ok(_) => {}
                Err(Error::Syntax(_) | Error::IllFormed(IllFormedError::UnclosedReference))
                    if self.offset() + "<!".len() >= self.length =>
                {
                    return Err(self.cut_short());
                }
                Err(error) => return Err(fault(&error)),
            }
        }
    }

    /// Reads to the end of the open element, and adds all the text in it to `text`.
    pub fn rest(&mut self, text: &mut String) -> Result<(), Fault> {
        while self.child(text)?.is_some() {
            end_line(text);
            self.rest(text)?;
            end_line(text);
        }
        Ok(())
    }

    fn cut_short(&self) -> Fault {
        Fault::new(self.length, "the report is cut short; did the runner finish?")
    }
}

impl Element<'_> {
    /// Without a namespace prefix, and in lower case.
    pub fn name(&self) -> String {
        String::from_utf8_lossy(self.start.local_name().as_ref()).to_ascii_lowercase()
    }

    /// The values of these attributes, in any letter case. One that is missing is empty.
    pub fn attributes<const N: usize>(&self, names: [&str; N]) -> Result<[String; N], Fault> {
        let mut values = [const { String::new() }; N];
        for attribute in self.start.attributes() {
            let attribute = attribute.map_err(|error| self.fault(error))?;
            let key = attribute.key.as_ref();
            if let Some(index) = names.iter().position(|n| key.eq_ignore_ascii_case(n.as_bytes())) {
                let value = attribute.normalized_value(XmlVersion::Implicit1_0);
                values[index] = value.map_err(|error| self.fault(error))?.trim().to_owned();
            }
        }
        Ok(values)
    }

    pub fn fault(&self, message: impl ToString) -> Fault {
        Fault::new(self.offset, message.to_string())
    }
}

fn push_entity(text: &mut String, entity: &BytesRef, offset: usize) -> Result<(), Fault> {
    let name = String::from_utf8_lossy(entity);
    match (entity.resolve_char_ref(), resolve_predefined_entity(&name)) {
        (Ok(Some(character)), _) => text.push(character),
        (_, Some(replacement)) => text.push_str(replacement),
        _ => {
            let message = format!("`&{name};` is not a character or one of XML's five entities");
            return Err(Fault::new(offset, message));
        }
    }
    Ok(())
}

pub fn end_line(text: &mut String) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
}
