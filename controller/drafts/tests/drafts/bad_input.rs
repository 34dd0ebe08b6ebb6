//! Files as people save them, broken files, and files that try something.

use std::fs;
use std::os::unix::fs::symlink;

use bb_box_drafts::{FILE_LIMIT, Folder, Sources};

use crate::{DEV, draft, draft_of, project};

/// Each with how a comment begins in it.
const CLEAN: [(&str, &str, &str); 10] = [
    (
        DEV,
        "//",
        "{\n\"build\": {\"dockerfile\": \"Dockerfile\"},\n\"containerEnv\": {\"A\": \"1\"}\n}\n",
    ),
    (
        "Dockerfile",
        "#",
        "FROM ubuntu:24.04\nENV A=1 \\\n B=2\nRUN one \\\n && two\nCOPY a \\\n b\n",
    ),
    (".tool-versions", "#", "jq 1.8\nnodejs 20 22\n"),
    ("mise.toml", "#", "[tools]\njq = '1.8'\n[env]\nA = '1'\n"),
    (".nvmrc", "#", "lts/*\n"),
    (".python-version", "#", "3.12\n3.11\n"),
    ("rust-toolchain", "#", "1.90\n"),
    ("rust-toolchain.toml", "#", "[toolchain]\nchannel = '1.90'\n"),
    ("flake.nix", "", "{\n  outputs = _: {};\n}\n"),
    ("shell.nix", "", "{\n}\n"),
];

#[test]
fn a_file_drafts_as_the_clean_one_does_however_it_was_saved() {
    for (path, comment, text) in CLEAN {
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let mut forms: Vec<Vec<u8>> = vec![
            text.replace('\n', "\r\n").into(),
            format!("\u{feff}{text}").into(),
            text.trim_end().into(),
            utf16,
        ];
        // Nix files are copied, comments and all.
        if !comment.is_empty() {
            forms.push(format!("\n{}", text.replace('\n', "  \n\n")).into());
            forms.push(
                format!(
                    "{comment} it's \"a\"\n{}",
                    text.replace('\n', &format!("\n  {comment} b\n"))
                )
                .into(),
            );
            forms.push([comment.as_bytes(), b" caf\xe9\n", text.as_bytes()].concat());
        }
        let clean = draft(&[(path, text)]);
        assert!(!format!("{:?}", clean.0.left).contains("broken"));
        for form in forms {
            assert_eq!(
                draft_of(&project(&[(path, &form)])).0,
                clean.0,
                "{}",
                String::from_utf8_lossy(&form)
            );
        }
    }
}

#[test]
fn a_broken_file_is_named_with_its_line_and_the_others_still_draft() {
    for (path, text, line) in [
        (DEV, "{\n\"containerEnv\": {\"A\": \"partial\"}\n\"image\": 1}", 2),
        (DEV, "{\"containerEnv\": {\"A\": \"partial\"},\n\n\"features\": []}", 3),
        (DEV, "", 1),
        ("Dockerfile", "FROM debian\nRUN partial\nRNU x", 3),
        ("Dockerfile", "FROM debian\nRUN partial\n\nENV A=\"open", 4),
        ("Dockerfile", "FROM debian\nRUN cat <<EOF\npartial", 2),
        ("Dockerfile", "# remark\nRUN partial", 2),
        ("mise.toml", "[tools]\npartial = '1'\nnode = ", 3),
        ("mise.toml", "[tools]\npartial = '1'\npython = 3.10", 3),
        ("rust-toolchain.toml", "[toolchain]\ncomponents = 'partial'", 2),
        (".tool-versions", "jq 1\npartial", 2),
        (".nvmrc", "20\npartial", 2),
        ("flake.nix", "{\n a = partial;\n b = ; }", 3),
    ] {
        draft(&[(path, text), (".python-version", "3.12")])
            .has(&["python@3.12"])
            .lacks("partial")
            .lists(path, &format!("{path}:{line}"), &format!("broken at line {line}:"));
    }
    let config = r#"{"dockerComposeFile": "c.yml", "service": "a", "containerEnv": {"A": "1"}}"#;
    draft(&[(DEV, config), (".devcontainer/c.yml", "services:\n  a: 1\n b: [")])
        .has(&["A=1"])
        .lists(".devcontainer/c.yml", ":3", "broken");
}

#[test]
fn what_cannot_be_text_in_a_script_is_left() {
    let config = r#"{"containerEnv": {"A;b": "1", "NUL": "a\u0000b", "GOOD": "1"}, "features": {"-x.y/z": {}}}"#;
    let files: [(_, &[u8]); 4] = [
        (DEV, config.as_bytes()),
        (".tool-versions", b"--force 1\njq caf\xe9"),
        ("rust-toolchain", b"--help"),
        (".nvmrc", b"1{{exec()}}"),
    ];
    draft_of(&project(&files))
        .has(&["GOOD=1"])
        .leaves(DEV, "A;b", "name")
        .leaves(DEV, "NUL", "NUL")
        .leaves(DEV, "-x.y/z", "registry")
        .leaves(".tool-versions", "--force", "not a tool")
        .leaves(".tool-versions", "caf", "UTF-8")
        .leaves("rust-toolchain", "--help", "no toolchain")
        .leaves(".nvmrc", "exec", "template");
}

#[test]
fn nothing_outside_the_project_is_read() {
    let outer = tempfile::tempdir().unwrap();
    let (top, private) = (outer.path().join("project"), outer.path().join("private"));
    fs::create_dir_all(top.join(".devcontainer")).unwrap();
    fs::write(&private, "FROM debian\nRUN hunter2").unwrap();
    fs::write(top.join("version"), "3.12").unwrap();
    symlink("version", top.join(".python-version")).unwrap();
    symlink("../private", top.join(".nvmrc")).unwrap();
    symlink(&private, top.join(".tool-versions")).unwrap();
    symlink("..", top.join("up")).unwrap();
    assert!(
        std::process::Command::new("mkfifo").arg(top.join("mise.toml")).status().unwrap().success()
    );
    for (path, file) in
        [("../../private", DEV), (private.to_str().unwrap(), DEV), ("../up/private", "up/private")]
    {
        fs::write(top.join(DEV), format!(r#"{{"build": {{"dockerfile": "{path}"}}}}"#)).unwrap();
        let draft = draft_of(&Folder::open(&top).unwrap());
        draft.has(&["python@3.12"]).lists("mise.toml", "", "not a regular file");
        [file, ".nvmrc", ".tool-versions"]
            .iter()
            .for_each(|file| _ = draft.lists(file, "", "outside the project"));
        assert!(!format!("{:?}", draft.0).contains("hunter2"));
    }
}

#[test]
fn oversized_files_and_scripts_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::File::create(folder.path().join("Dockerfile")).unwrap().set_len(1 << 40).unwrap();
    fs::write(folder.path().join(".nvmrc"), "20").unwrap();
    draft_of(&Folder::open(folder.path()).unwrap()).has(&["node@20"]).lists(
        "Dockerfile",
        "",
        "larger than 512 KiB",
    );

    let quotes = format!("FROM debian\nRUN {}", "'".repeat(FILE_LIMIT - 20));
    assert!(
        bb_box_drafts::draft(&Sources {
            project: Some(&project(&[("Dockerfile", quotes)])),
            ..Sources::default()
        })
        .is_err()
    );
}

#[test]
fn nix_files_that_would_not_fit_in_a_script_are_left_and_the_rest_is_drafted() {
    let large = format!("\"{}\"", "a ".repeat(150_000));
    let node = (".nvmrc", "22");
    draft(&[("flake.nix", "{ }"), ("flake.lock", &large), node])
        .has(&["node@22", "nix develop"])
        .lists("flake.lock", "", "too large");
    draft(&[("shell.nix", &large), node]).has(&["node@22"]).lists("shell.nix", "", "too large");
}

#[test]
fn small_files_that_would_take_much_memory_or_stack_are_refused() {
    let aliases: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for (path, text) in [
        ("Dockerfile", format!("FROM debian\nENV A=a\n{}", "ENV A=$A$A\n".repeat(64))),
        ("Dockerfile", format!("FROM debian\nENV A={}", "${A:-".repeat(50_000))),
        ("Dockerfile", format!("FROM debian\n{}", "RUN a\n".repeat(50_000))),
        (".devcontainer.json", "[".repeat(100_000)),
        ("mise.toml", format!("a = {}", "[".repeat(100_000))),
        ("flake.nix", "(".repeat(4000)),
        ("c.yml", format!("a0: &a0 x\n{aliases}")),
    ] {
        let config = (".devcontainer.json", r#"{"dockerComposeFile": "c.yml"}"#);
        draft(&[config, (path, &text)][usize::from(path != "c.yml")..]).lists(path, "", "broken");
    }
    for chain in ["a.".repeat(98_000), "a ".repeat(50_000)] {
        draft(&[("shell.nix", &chain)]).has(&["nix-shell"]).lists("shell.nix", "", "too long");
    }
}

#[test]
fn any_cut_or_splice_of_a_file_gives_a_script_that_parses() {
    let pieces = [
        "'", "\"", "\\", "\n", "$", "${", "}", "<<E", "`", "#", "é", "\0", " ", "=", "[", "END\n",
        "--",
    ];
    let mut seed = 1_usize;
    let mut next = |bound: usize| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % bound
    };
    for (path, _, text) in CLEAN.iter().cycle().take(300) {
        let mut text = (*text).to_owned();
        let mut places: Vec<_> = (0..3).map(|_| next(text.len())).collect();
        places.sort_unstable();
        text.truncate(text.len() - next(text.len() - places[2]));
        places.iter().rev().for_each(|place| text.insert_str(*place, pieces[next(pieces.len())]));
        draft(&[(path, &text)]);
    }
}
