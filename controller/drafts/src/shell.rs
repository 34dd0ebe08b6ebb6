//! The only ways by which a project's text enters the script: quoted, in a here-document, or in a comment.

pub fn quote(text: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "%+,-./:=@_".contains(letter);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn join(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// `command`, with `text` as its input.
pub fn with_input(command: &str, text: &str) -> String {
    let taken: std::collections::BTreeSet<_> = text.lines().collect();
    let numbered = (2..).map(|number| format!("END{number}"));
    let mut names = std::iter::once("END".to_owned()).chain(numbered);
    let end = names.find(|name| !taken.contains(name.as_str())).unwrap_or_default();
    format!("{command} <<'{end}'\n{}\n{end}", text.trim_end_matches('\n'))
}

pub fn comment(prefix: &str, text: &str) -> String {
    let line = |line| format!("#{prefix}{}", printable(line)).trim_end().to_owned() + "\n";
    text.lines().map(line).collect()
}

pub fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && !"\n\t".contains(letter), "\u{fffd}")
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| !first.is_ascii_digit()) && text.chars().all(is_in_name)
}

pub fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// A variable's value, of which some pieces may be known only in the box.
#[derive(Clone, Debug, Default)]
pub struct Value(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    /// Written by us, never taken from a file.
    Expansion(String),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self(vec![Piece::Text(text.to_owned())])
    }
}

impl Value {
    pub fn expansion(code: impl Into<String>) -> Self {
        Self(vec![Piece::Expansion(code.into())])
    }

    /// `folder`, then the rest of the PATH.
    pub fn before_path(folder: &str) -> Self {
        Self(vec![Piece::Text(format!("{folder}:")), Piece::Expansion("$PATH".to_owned())])
    }

    pub fn push_text(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(Piece::Text(last)) => last.push_str(text),
            _ => self.0.push(Piece::Text(text.to_owned())),
        }
    }

    pub fn push(&mut self, other: Self) {
        for piece in other.0 {
            match piece {
                Piece::Text(text) => self.push_text(&text),
                expansion => self.0.push(expansion),
            }
        }
    }

    pub fn edit_text(&mut self, edit: impl Fn(&str) -> String) {
        for piece in &mut self.0 {
            if let Piece::Text(text) = piece {
                *text = edit(text);
            }
        }
    }

    /// `None` if a piece is not known yet.
    pub fn text(&self) -> Option<String> {
        self.0.iter().all(|piece| matches!(piece, Piece::Text(_))).then(|| self.shown())
    }

    pub fn shown(&self) -> String {
        self.0.iter().map(|(Piece::Text(text) | Piece::Expansion(text))| text.as_str()).collect()
    }

    /// As one word of the shell.
    pub fn quoted(&self) -> String {
        let word = |piece: &Piece| match piece {
            Piece::Text(text) if text.is_empty() => String::new(),
            Piece::Text(text) => quote(text),
            Piece::Expansion(code) => format!("\"{code}\""),
        };
        let word: String = self.0.iter().map(word).collect();
        if word.is_empty() { quote("") } else { word }
    }
}
