//! From a Dockerfile's text to its instructions.
//!
//! `parse_dockerfile` knows a here-document only as a RUN's first word, and Docker takes them anywhere.
//! So the file is cut into instructions here, by BuildKit's rules, and the library parses each.

use parse_dockerfile::{Command, Instruction as Parsed, Source};

use super::words::split;
use crate::script::Broken;

const MOST_INSTRUCTIONS: usize = 2000;
const ABOUT_THE_CONTAINER: [&str; 9] = [
    "CMD",
    "ENTRYPOINT",
    "EXPOSE",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "ONBUILD",
    "STOPSIGNAL",
    "VOLUME",
];

pub struct Dockerfile {
    pub escape: char,
    pub instructions: Vec<Instruction>,
}

pub struct Instruction {
    pub line: usize,
    /// As written, without comments and blank lines.
    pub source: String,
    pub kind: Kind,
}

pub enum Kind {
    From {
        image: String,
        name: Option<String>,
    },
    Arg(String),
    Env(String),
    User(String),
    Workdir(String),
    Shell(Vec<String>),
    Run {
        flags: Vec<(String, String)>,
        run: Run,
    },
    Copy {
        sources: Vec<String>,
        target: String,
    },
    /// It is about the container, not its files.
    Other,
}

pub enum Run {
    Exec(Vec<String>),
    /// `wrapped` means the same to a POSIX shell as `text`, and keeps the file's line breaks.
    Shell {
        text: String,
        wrapped: String,
    },
}

struct HereDocument {
    word: String,
    end: String,
    strips_tabs: bool,
    body: String,
}

pub fn parse(text: &str) -> Result<Dockerfile, Broken> {
    let directives =
        text.lines().take_while(|line| line.starts_with('#')).collect::<Vec<_>>().join("\n");
    let head = format!("{directives}\nFROM scratch");
    let parsed = parse_dockerfile::parse(&head).map_err(|error| broken(error.line(), &error))?;
    let escape = parsed.parser_directives.escape.map_or('\\', |directive| directive.value.value);

    let says_something =
        |(_, line): &(usize, &str)| !matches!(line.trim_start().chars().next(), None | Some('#'));
    let mut lines = (1..).zip(text.lines());
    let mut instructions: Vec<Instruction> = Vec::new();
    let mut has_stage = false;
    while let Some((line, first)) = lines.find(says_something) {
        let fail = |why: &str| Broken { line, why: why.to_owned() };
        let mut pieces = Vec::new();
        let mut next = Some(first.trim_start());
        while let Some(piece) = next {
            let continued =
                piece.trim_end().strip_suffix(escape).filter(|start| !start.ends_with(escape));
            pieces.push(continued.unwrap_or(piece.trim_end()));
            next = continued.and_then(|_| lines.find(says_something)).map(|(_, piece)| piece);
        }
        let mut source = pieces.join(&format!("{escape}\n"));
        let mut documents = here_documents(&pieces.concat());
        for HereDocument { end, strips_tabs, body, .. } in &mut documents {
            loop {
                let (_, text) = lines
                    .next()
                    .ok_or_else(|| fail(&format!("no line ends the here-document {end}")))?;
                source += &format!("\n{text}");
                let text = if *strips_tabs { text.trim_start_matches('\t') } else { text };
                if text == end {
                    break;
                }
                *body += &format!("{text}\n");
            }
        }
        let kind =
            kind_of(&pieces, escape, &documents, &source).map_err(|error| broken(line, &error))?;
        has_stage |= matches!(kind, Kind::From { .. });
        if !has_stage && !matches!(kind, Kind::Arg(_)) {
            return Err(fail("only ARG may come before FROM"));
        } else if instructions.len() == MOST_INSTRUCTIONS {
            return Err(fail(&format!("a draft takes at most {MOST_INSTRUCTIONS} instructions")));
        }
        instructions.push(Instruction { line, source, kind });
    }
    if !has_stage {
        return Err(Broken::at(text, text.len(), "it has no FROM"));
    }
    Ok(Dockerfile { escape, instructions })
}

fn broken(line: usize, error: &parse_dockerfile::Error) -> Broken {
    let why = error.to_string();
    Broken { line, why: why.rsplit_once(" at line ").map_or(&*why, |(why, _)| why).to_owned() }
}

fn here_documents(instruction: &str) -> Vec<HereDocument> {
    let words = split(instruction, '\\');
    let mut keywords = words.iter().skip_while(|word| word.eq_ignore_ascii_case("ONBUILD"));
    if !keywords.next().is_some_and(|keyword| {
        ["RUN", "COPY", "ADD"].iter().any(|name| keyword.eq_ignore_ascii_case(name))
    }) {
        return Vec::new();
    }
    let document = |(index, word): (usize, &&str)| {
        let rest =
            word.trim_start_matches(|first: char| first.is_ascii_digit()).strip_prefix("<<")?;
        let name = match rest.strip_prefix('-').unwrap_or(rest) {
            // Not the shift of `$((1 << 2))`.
            "" => words.get(index + 1).filter(|next| {
                !next.contains(')')
                    && !next.starts_with(|first: char| first == '$' || first.is_ascii_digit())
            })?,
            name => name,
        };
        (!name.contains('<')).then(|| HereDocument {
            word: format!("{}{}", word.strip_suffix(name).unwrap_or(word), name),
            end: name.replace(['"', '\'', '\\'], ""),
            strips_tabs: rest.starts_with('-'),
            body: String::new(),
        })
    };
    words.iter().enumerate().filter_map(document).collect()
}

fn kind_of(
    pieces: &[&str],
    escape: char,
    documents: &[HereDocument],
    source: &str,
) -> Result<Kind, parse_dockerfile::Error> {
    let joined = pieces.concat();
    let keyword = joined.split_whitespace().next().unwrap_or_default().to_ascii_uppercase();
    // The library refuses forms of these that Docker takes, such as `ENTRYPOINT []`.
    if ABOUT_THE_CONTAINER.contains(&keyword.as_str()) {
        return Ok(Kind::Other);
    }
    let head = format!("# escape={escape}\nFROM scratch\n");
    let hidden = if keyword == "RUN" || !documents.is_empty() {
        joined.replace("<<", "__")
    } else {
        joined.clone()
    };
    let text = head.clone() + &hidden;
    let strings = |words: &[parse_dockerfile::UnescapedString]| {
        words.iter().map(|word| word.value.to_string()).collect()
    };
    let copy = |sources: &[Source], target: &parse_dockerfile::UnescapedString| {
        let paths = sources.iter().filter_map(|source| {
            if let Source::Path(path) = source { Some(path.value.to_string()) } else { None }
        });
        Kind::Copy { sources: paths.collect(), target: target.value.to_string() }
    };
    Ok(match parse_dockerfile::parse(&text)?.instructions.pop() {
        Some(Parsed::From(from)) => Kind::From {
            image: from.image.value.into(),
            name: from.as_.map(|(_, name)| name.value.to_lowercase()),
        },
        Some(Parsed::Arg(arg)) => Kind::Arg(arg.arguments.value.into()),
        Some(Parsed::Env(env)) => Kind::Env(env.arguments.value.into()),
        Some(Parsed::User(user)) => Kind::User(user.arguments.value.into()),
        Some(Parsed::Workdir(workdir)) => Kind::Workdir(workdir.arguments.value.into()),
        Some(Parsed::Shell(shell)) => Kind::Shell(strings(&shell.arguments)),
        Some(Parsed::Copy(found)) => copy(&found.src, &found.dest),
        Some(Parsed::Add(found)) => copy(&found.src, &found.dest),
        Some(Parsed::Run(run)) => {
            let flag = |flag: &parse_dockerfile::Flag| {
                (
                    flag.name.value.to_string(),
                    flag.value.as_ref().map(|value| value.value.to_string()).unwrap_or_default(),
                )
            };
            let flags = run.options.iter().map(flag).collect();
            let run = match &run.arguments {
                // The library saw it with `<<` hidden, so the words are read again.
                Command::Exec(words) => {
                    let array = joined
                        .get(words.span.start.saturating_sub(head.len())..)
                        .unwrap_or_default();
                    Run::Exec(serde_json::from_str(array).unwrap_or_else(|_| strings(&words.value)))
                }
                Command::Shell(command) => shell_form(
                    pieces,
                    command.span.start.saturating_sub(head.len()),
                    documents,
                    source,
                ),
                _ => return Ok(Kind::Other),
            };
            Kind::Run { flags, run }
        }
        _ => Kind::Other,
    })
}

/// The command begins `start` bytes into the joined pieces.
fn shell_form(pieces: &[&str], mut start: usize, documents: &[HereDocument], source: &str) -> Run {
    let after_flags = pieces.iter().filter_map(|piece| {
        let skipped = start.min(piece.len());
        start -= skipped;
        piece.get(skipped..).filter(|rest| !rest.is_empty())
    });
    let command: Vec<_> = after_flags.collect();
    let mut text = command.concat();
    match documents {
        [] => return Run::Shell { text, wrapped: wrap(&command) },
        [only] if text.replace(' ', "") == only.word && only.body.starts_with("#!") => {
            let run_file = r#"file=$(mktemp) && trap 'rm "$file"' EXIT && printf %s "$1" >"$file" && chmod +x "$file" && "$file""#;
            return Run::Exec(
                ["/bin/sh", "-c", run_file, "sh", &only.body].map(str::to_owned).into(),
            );
        }
        [only] if text.replace(' ', "") == only.word => text.clone_from(&only.body),
        _ => text.extend(source.lines().skip(pieces.len()).flat_map(|line| ["\n", line])),
    }
    Run::Shell { wrapped: text.clone(), text }
}

/// A shell also joins lines at a backslash, but not in single quotes or a comment.
fn wrap(pieces: &[&str]) -> String {
    let (mut wrapped, mut quote, mut is_sure) = (String::new(), None, true);
    for piece in pieces {
        if !wrapped.is_empty() && quote != Some('\'') && is_sure {
            wrapped += "\\\n";
        }
        let mut letters = piece.chars();
        while let Some(letter) = letters.next() {
            match (quote, letter) {
                (Some(open), _) if open == letter => quote = None,
                (Some('\''), _) => {}
                (_, '\\') => is_sure &= letters.next().is_some(),
                (None, '\'' | '"') => quote = Some(letter),
                // Quotes may nest from here on.
                (None, '#') | (Some(_), '\'') => is_sure = false,
                _ => {}
            }
        }
        wrapped += piece;
    }
    wrapped
}
