//! `flake.nix` and `shell.nix`: Nix, and the dev shell built once from copies in the script.

use std::collections::{BTreeSet, VecDeque};

use rnix::{ParseError, SyntaxKind};

use crate::project::{folder_of, resolve};
use crate::script::{Broken, Part};
use crate::shell::{self, Value};
use crate::{Drafter, SCRIPT_LIMIT};

/// In the box user's home.
const COPIES: &str = ".local/share/bb-box/nix";
const MOST_COPIES: usize = 64;
/// For all the copies. The rest of the script is for the project's other files.
const ROOM: usize = SCRIPT_LIMIT / 4 * 3;
const NO_ROOM: &str = "It is too large to copy into a script. Have the script download it.";
/// The parser's time grows with the square of a word's length, and of a chain of operators.
const LONGEST_WORD: usize = 256;
const MOST_TOKENS: usize = 5000;
/// Its tree is hashed and freed by recursion.
const PARSER_STACK: usize = 64 << 20;

pub fn read(cx: &mut Drafter) {
    let mut usable = ["flake.nix", "shell.nix"].into_iter().filter_map(|name| {
        let text = cx.read(name)?;
        if text.len() > ROOM {
            cx.script.leave_file(name, NO_ROOM);
            return None;
        } else if tokens(&text).is_none_or(|tokens| tokens.count() > MOST_TOKENS) {
            cx.script.begin(Part::Nix, name);
            cx.script.doubt(name, "It is too long for a draft to check its syntax. Nix will.");
        } else if let Err(broken) = check(&text) {
            cx.script.broken(name, broken);
            return None;
        }
        Some((name, text))
    });
    let (Some((entry, text)), other) = (usable.next(), usable.next()) else { return };
    if let Some((other, _)) = other {
        cx.script.leave_file(other, "The flake's dev shell is built in its place.");
    }
    let mut copies = with_imports(cx, entry, text);
    let is_flake = entry == "flake.nix";
    if is_flake {
        let room = ROOM - copies.iter().map(|(_, text)| text.len()).sum::<usize>();
        copies.extend(lock(cx, room).map(|text| ("flake.lock".to_owned(), text)));
    }

    cx.tools.need_packages(entry, &["xz-utils"]);
    let script = &mut cx.script;
    script.begin(Part::Nix, entry);
    script.code("install -d -o box -g box /nix");
    script.code("mkdir -p /etc/nix");
    script.note("Nix's own sandbox needs privileges that a container lacks.");
    let settings = "experimental-features = nix-command flakes\nsandbox = false";
    script.code(shell::with_input("cat >>/etc/nix/nix.conf", settings));
    let installer = script.as_box("sh -s -- --no-daemon --no-modify-profile");
    script.code(format!("curl -fsSL https://nixos.org/nix/install | {installer}"));
    script.export([("PATH".to_owned(), Some(Value::before_path("/home/box/.nix-profile/bin")))]);
    for (path, text) in &copies {
        script.begin(Part::Nix, path);
        let target = format!("{COPIES}/{path}");
        script.code_as_box(shell::join(["mkdir", "-p", folder_of(&target)]));
        script.code_as_box(shell::with_input(
            &format!("tee {} >/dev/null", shell::quote(&target)),
            text,
        ));
    }
    script.begin(Part::Nix, entry);
    script.code_as_box(if is_flake {
        format!("nix develop path:/home/box/{COPIES} --profile {COPIES}-shell --command true")
    } else {
        format!("nix-shell {COPIES}/shell.nix --run true")
    });
}

fn lock(cx: &mut Drafter, room: usize) -> Option<String> {
    if !cx.has("flake.lock") {
        let why = "The flake has no lock, so each build takes its inputs' newest versions. Run `nix flake lock`.";
        cx.script.leave_file("flake.lock", why);
    }
    let text = cx.read("flake.lock")?;
    if text.len() > room {
        let why = format!("{NO_ROOM} Until then each build takes its inputs' newest versions.");
        cx.script.leave_file("flake.lock", why);
        return None;
    } else if let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(&text) {
        cx.script.broken("flake.lock", Broken { line: error.line(), why: error.to_string() });
        return None;
    }
    Some(text)
}

/// The entry, and the expressions and toolchain file that it names. Any other file may be large or secret.
fn with_imports(cx: &mut Drafter, entry: &str, text: String) -> Vec<(String, String)> {
    let (mut copies, mut seen) = (Vec::new(), BTreeSet::from([entry.to_owned()]));
    let mut room = ROOM - text.len();
    let mut queue = VecDeque::from([(entry.to_owned(), text)]);
    while let Some((file, text)) = queue.pop_front() {
        let mut missing = Vec::new();
        let paths = if file.ends_with(".nix") { paths_in(&text) } else { Some(BTreeSet::new()) };
        if paths.is_none() {
            cx.script.begin(Part::Nix, &file);
            cx.script.leave(
                "Its imports",
                format!("It has a word of over {LONGEST_WORD} bytes, so they were not looked for."),
            );
        }
        for named in paths.into_iter().flatten() {
            let Some(path) = resolve(folder_of(&file), named).filter(|path| !path.is_empty())
            else {
                missing.push(named);
                continue;
            };
            let name = path.rsplit('/').next().unwrap_or_default();
            let is_wanted = name.ends_with(".nix") || name.starts_with("rust-toolchain");
            let path = if is_wanted { path } else { format!("{path}/default.nix") };
            if !seen.insert(path.clone()) {
                continue;
            }
            let found = if seen.len() <= MOST_COPIES { cx.read(&path) } else { None };
            match found.filter(|text| text.len() <= room) {
                Some(text) => {
                    room -= text.len();
                    queue.push_back((path, text));
                }
                None => missing.push(named),
            }
        }
        if !missing.is_empty() {
            cx.script.begin(Part::Nix, &file);
            let why = "The copy lacks these paths. If the dev shell needs one, write it in the script too, or drop its use.";
            cx.script.leave(missing.join(" "), why);
        }
        copies.push((file, text));
    }
    copies
}

/// Without spaces and comments.
fn tokens(text: &str) -> Option<impl Iterator<Item = rnix::Token<'_>>> {
    let mut words =
        text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"+-._/<".contains(letter));
    let tokens = rnix::tokenize(text).filter(|(kind, _)| !kind.is_trivia());
    words.all(|word| word.len() <= LONGEST_WORD).then_some(tokens)
}

fn paths_in(text: &str) -> Option<BTreeSet<&str>> {
    let paths = tokens(text)?.filter(|(kind, _)| *kind == SyntaxKind::TOKEN_PATH_REL);
    Some(paths.map(|(_, path)| path).collect())
}

fn check(text: &str) -> Result<(), Broken> {
    let first_error = || rnix::Root::parse(text).errors().first().cloned();
    let error = std::thread::scope(|scope| {
        let parser = std::thread::Builder::new().stack_size(PARSER_STACK);
        parser.spawn_scoped(scope, first_error).ok()?.join().ok()
    });
    Err(match error {
        Some(None) => return Ok(()),
        Some(Some(
            ParseError::Unexpected(range)
            | ParseError::UnexpectedExtra(range)
            | ParseError::UnexpectedWanted(_, range, _)
            | ParseError::UnexpectedDoubleBind(range)
            | ParseError::DuplicatedArgs(range, _),
        )) => Broken::at(text, range.start().into(), "Nix does not expect this here"),
        Some(Some(ParseError::RecursionLimitExceeded)) => {
            Broken::at(text, 0, "it nests too deeply")
        }
        Some(Some(_)) => Broken::at(text, text.len(), "it ends in the middle of an expression"),
        None => Broken::at(text, 0, "it could not be parsed"),
    })
}
