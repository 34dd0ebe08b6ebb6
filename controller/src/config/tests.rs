use bb_box_protocol::api::{ChangeConfig, ConfigEdit};
use bb_box_protocol::model::Failure;

use super::*;

fn call(edit: ConfigEdit) -> ChangeConfig {
    ChangeConfig { edit, check: false, revision: None, operation: None }
}

fn now() -> jiff::Timestamp {
    "2026-10-29T08:00:00Z".parse().unwrap()
}

impl Config {
    /// With the backend `local`, and these options set.
    pub fn example(options: &[(&str, &str)]) -> Self {
        let mut config = Self::default();
        config.offered.insert("local".parse().unwrap(), ["linux".to_owned()].into());
        config.with(options).unwrap()
    }

    fn with(mut self, options: &[(&str, &str)]) -> Result<Self, Failure> {
        let edits = options.iter().map(|(key, value)| (key.to_string(), Some(value.to_string())));
        self.edit(&call(ConfigEdit::Options(edits.collect())), now()).map(|_| self)
    }

    fn applying(mut self, text: &str, replace: bool) -> Result<Self, String> {
        self.edit(&call(ConfigEdit::Document { text: text.to_owned(), replace }), now())
            .map(|_| self)
            .map_err(|failure| failure.message)
    }
}

#[test]
fn a_bad_value_names_its_range() {
    for (key, value, range) in [
        ("general.snapshots.perBox", "51", "from 1 to 50"),
        ("general.snapshots.keepDays", "0", "from 1 to 365"),
        ("general.snapshots.roomPercent", "85%", "from 50 to 90"),
        ("general.snapshots.ceilings.local", "NaN", "from 0 to 1000"),
        ("general.snapshots.agentsRestore", "maybe", "true or false"),
        ("general.identityResetBackends", "locla", "bb-box backend list"),
        ("general.identityResetBackends", "", "all, none"),
        ("kinds.linux.spares", "11", "from 0 to 10"),
        ("kinds.linux.largest.cores", "1", "past its largest"),
        ("kinds.linux.enabled", "false", "the default kind"),
        ("kinds.windows.spares", "1", "there is no option"),
    ] {
        let failure = Config::example(&[]).with(&[(key, value)]).err().unwrap();
        assert!(failure.message.contains(range), "{failure}");
    }
}

#[test]
fn the_reset_is_on_everywhere_until_it_is_narrowed() {
    let is_on = |value| {
        Config::example(&[("general.identityResetBackends", value)])
            .resets_identity_on(&"local".parse().unwrap())
    };
    assert_eq!(["all", "local", " local, ", "none"].map(is_on), [true, true, true, false]);
}

#[test]
fn a_shown_document_applies_to_the_same_configuration() {
    let config = Config::example(&[
        ("general.snapshots.ceilings.local", "7.50"),
        ("general.identityResetBackends", "none"),
        ("kinds.linux.presets.small.memoryGib", "0.5"),
        ("backends.local.label", "my \"laptop\""),
    ]);
    let applied =
        Config::example(&[]).applying(&document::write(&config).to_string(), true).unwrap();
    assert_eq!(applied.values, config.values);
    assert_eq!(applied.preset("linux", None).memory_mib, 512);
}

#[test]
fn a_document_merges_unless_it_replaces() {
    let config = Config::example(&[("general.snapshots.perBox", "3")]);
    let text = "// mine\n{ \"general\": { \"snapshots\": { \"keepDays\": 7, }, }, }";
    let numbers = |config: Config| (config.number(&PER_BOX), config.number(&KEEP_DAYS));
    assert_eq!(config.clone().applying(text, false).map(numbers), Ok((3, 7)));
    assert_eq!(config.applying(text, true).map(numbers), Ok((5, 7)));
}

#[test]
fn images_are_shown_applied_and_removed_with_the_document() {
    let text = r#"{"images": {
        "a": {"script": "true\r\n", "check": "true", "spares": 2, "updated": "2026-01-01T00:00:00Z"},
        "b": {"script": "false", "projects": ["/src/b"], "scriptPath": ".bb/box-setup.sh"}}}"#;
    let config = Config::example(&[]).applying(text, false).unwrap();
    let shown = document::write(&config);
    assert_eq!(shown["images"]["a"]["script"], "true\n");
    assert_eq!(shown["images"]["a"]["updated"], "2026-01-01T00:00:00Z");
    for (before, replace) in [(Config::example(&[]), true), (config.clone(), false)] {
        assert!(before.applying(&shown.to_string(), replace).unwrap() == config);
    }

    let changes = |text: &str, replace| -> Vec<_> {
        let changes = config.clone().applying(text, replace).unwrap().image_changes_since(&config);
        changes.into_iter().map(|change| format!("{} {}", change.key, change.to)).collect()
    };
    assert_eq!(changes("{}", true), [""; 0]);
    assert_eq!(
        changes(r#"{"images": {"a": {"check": null}, "b": null}}"#, false),
        ["images.a.check \"none\"", "images.b false"]
    );
    assert_eq!(
        changes(r#"{"images": {"a": {"script": "true\n", "check": "true"}}}"#, true),
        ["images.a.spares 0", "images.b false"]
    );

    let mut later = config;
    later.put_image(&"a".parse().unwrap(), None);
    let refusal = later.applying(&shown.to_string(), false).err().unwrap();
    assert!(refusal.contains("at revision 2, not 1"), "{refusal}");
}

#[test]
fn a_doubtful_document_is_refused_with_the_cause() {
    for (text, cause) in [
        ("", "not a JSON object"),
        ("{\"general\": ", "line 1"),
        (r#"{"schema": 2}"#, "only schema 1"),
        (r#"{"revision": 9}"#, "at revision 0, not 9"),
        (r#"{"general": {"enrol": true, "enrol": false}}"#, "general.enrol is given twice"),
        (r#"{"general": {"enrol": true}, "general.enrol": false}"#, "general.enrol is given twice"),
        (r#"{"general": {"perBox": 3}}"#, "no option \"general.perBox\""),
        (r#"{"images": {"a": {"bake": "never"}}}"#, "images.a: a new image needs a script"),
        (r#"{"images": {"a": {"script": "true", "scirpt": ""}}}"#, "unknown field `scirpt`"),
        (r#"{"images": {"a": {"script": "true", "script": "b"}}}"#, "a.script is given twice"),
        (r#"{"images": {"a": {"script": "true", "spares": "x"}}}"#, "images.a: spares"),
        (r#"{"images": {"standard": {"script": "true"}}}"#, "BB Box's own"),
        (r#"{"backends": [{"id": "tart"}]}"#, "no host has offered"),
    ] {
        let message = Config::example(&[]).applying(text, false).err().unwrap();
        assert!(message.contains(cause), "{text}: {message}");
    }
}

#[test]
fn a_repeated_operation_does_not_undo_a_later_edit() {
    let edit =
        ConfigEdit::Options(vec![("general.snapshots.perBox".to_owned(), Some("3".to_owned()))]);
    let first = ChangeConfig { operation: Some("once".to_owned()), ..call(edit) };
    let mut config = Config::example(&[]);
    config.edit(&first, now()).unwrap();
    let mut config = config.with(&[("general.snapshots.perBox", "9")]).unwrap();
    config.edit(&first, now()).unwrap();
    assert_eq!((config.number(&PER_BOX), config.revision), (9, 2));
}

#[test]
fn the_reference_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/options.md");
    let row = |option: &Setting| {
        let key =
            option.key_in(if option.key.starts_with("kinds.") { "<kind>" } else { "<backend>" });
        let default = Some(option.default_value())
            .filter(|value| !value.is_null())
            .map_or("all".to_owned(), |value| value.to_string());
        format!("| `{key}` | `{default}` | {} | {} |\n", option.range(), option.about)
    };
    let heading = "# Option reference\n\n[Configuration](configuration.md) says how to change these.\n\n| Key | Default | Range | Meaning |\n|---|---|---|---|\n";
    let generated = heading.to_owned() + &options::all().map(row).collect::<String>();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == generated,
        "run the tests with UPDATE_DOCS=1"
    );
}
