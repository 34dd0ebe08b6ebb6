//! Every option, with its default and range. A `*` in a key stands for a kind or a backend.

use bb_box_protocol::api::Preset;
use bb_box_protocol::model::{Failure, Field, FieldShape, Printable};
use serde_json::{Value, json};

use super::Config;
use super::backends::host_scope;

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub(super) key: &'static str,
    shape: Shape<'a>,
    pub(super) about: &'a str,
}

/// Each holds its default first, then any range.
#[derive(Clone, Copy)]
enum Shape<'a> {
    Whole(u32, u32, u32),
    Decimal(f64, f64, f64),
    Switch(bool),
    Label,
    Url(&'static str),
    Preset,
    Kind(&'static str),
    /// Null means all of them.
    Backends,
    /// In a guest.
    Paths(&'static [&'static str]),
    /// Of a type of backend, as its agent describes it.
    Field(&'a Field),
}

const fn setting(
    key: &'static str,
    shape: Shape<'static>,
    about: &'static str,
) -> Setting<'static> {
    Setting { key, shape, about }
}

macro_rules! size_settings {
    ($key:literal, $cores:literal, $memory:literal, $disk:literal, $what:literal) => {
        [
            setting(
                concat!($key, ".cores"),
                Shape::Whole($cores, 1, 1024),
                concat!("Cores of ", $what, "."),
            ),
            setting(
                concat!($key, ".memoryGib"),
                Shape::Decimal($memory, 0.125, 4096.0),
                concat!("GiB of memory of ", $what, "."),
            ),
            setting(
                concat!($key, ".diskGib"),
                Shape::Whole($disk, 1, 256),
                concat!("GiB of disk of ", $what, "."),
            ),
        ]
    };
}

pub const BOXES_PER_THREAD: Setting = setting(
    "general.boxesPerThread",
    Shape::Whole(0, 0, 1000),
    "How many boxes a thread may hold. 0 is no limit.",
);
pub const DEFAULT_KIND: Setting =
    setting("general.defaultKind", Shape::Kind("linux"), "The kind of an acquire that names none.");
pub const IDENTITY_RESET_BACKENDS: Setting = setting(
    "general.identityResetBackends",
    Shape::Backends,
    "Where boxes get an identity marker. Snapshots of a box without one cannot be forked or kept.",
);
pub const WIPED_PATHS: Setting = setting(
    "general.wipedPaths",
    Shape::Paths(&[
        "~/.claude/.credentials.json",
        "~/.codex/auth.json",
        "~/.gemini/oauth_creds.json",
        "~/.qwen/oauth_creds.json",
        "~/.pi/agent/auth.json",
        "~/.local/share/opencode/auth.json",
        "~/.config/cursor/auth.json",
    ]),
    "What is deleted in each fork and left out of each export. `~` is every user's home.",
);
pub const PER_BOX: Setting = setting(
    "general.snapshots.perBox",
    Shape::Whole(5, 1, 50),
    "How many snapshots a box may hold. Kept ones count; undos and checkpoints do not.",
);
pub const KEEP_DAYS: Setting = setting(
    "general.snapshots.keepDays",
    Shape::Whole(30, 1, 365),
    "How many days a keep adds, unless it is told.",
);
pub const ROOM_PERCENT: Setting = setting(
    "general.snapshots.roomPercent",
    Shape::Whole(85, 50, 90),
    "New snapshots and boxes are refused on storage fuller than this.",
);
pub const AGENTS_RESTORE: Setting = setting(
    "general.snapshots.agentsRestore",
    Shape::Switch(true),
    "Whether agents may restore their own boxes without a yes.",
);
pub const AGENTS_MEMORY: Setting = setting(
    "general.snapshots.agentsMemory",
    Shape::Switch(true),
    "Whether agents may restore snapshots that hold memory.",
);
pub const THREAD_GRACE: Setting = setting(
    "general.threadGraceSeconds",
    Shape::Whole(180, 0, 2_592_000),
    "How long a BB thread must stay archived or deleted before its boxes are released.",
);
pub const PICTURES: Setting = setting(
    "general.snapshots.pictures",
    Shape::Switch(true),
    "Whether a snapshot of a desktop keeps a picture of its screen.",
);
pub const ENROL: Setting = setting(
    "general.enrol",
    Shape::Switch(true),
    "Whether boxes join BB as machines, where the BB plugin runs.",
);
pub const NIGHTLY_IMAGES: Setting = setting(
    "general.nightlyImages",
    Shape::Switch(false),
    "Whether the controller refreshes stale images each night, at 03:00.",
);
pub const FIRST_STANDARD_BUILD: Setting = setting(
    "general.firstStandardBuild",
    Shape::Switch(true),
    "Whether a standard build, with its downloads, follows a backend's first box unasked.",
);
pub const NODE_URL: Setting = setting(
    "general.images.nodeUrl",
    Shape::Url("https://nodejs.org/dist"),
    "Where standard images get Node.",
);
pub const GITHUB_URL: Setting = setting(
    "general.images.githubUrl",
    Shape::Url("https://github.com"),
    "Where standard images get the GitHub CLI's releases.",
);
pub const NPM_URL: Setting = setting(
    "general.images.npmUrl",
    Shape::Url(""),
    "The registry that standard images get the coding agents from, if not npm's own.",
);
pub const CHROME_URL: Setting = setting(
    "general.images.chromeUrl",
    Shape::Url("https://dl.google.com/linux"),
    "Where standard desktop images get Chrome and its signing key.",
);
pub const CEILING: Setting = setting(
    "general.snapshots.ceilings.*",
    Shape::Decimal(5.0, 0.0, 1000.0),
    "The most that a backend's snapshots may cost a month, in its provider's currency.",
);
pub const KIND_ENABLED: Setting =
    setting("kinds.*.enabled", Shape::Switch(true), "Whether new boxes of the kind are made.");
pub const DEFAULT_PRESET: Setting =
    setting("kinds.*.default", Shape::Preset, "The size of an acquire that names none.");
pub const SPARES: Setting = setting(
    "kinds.*.spares",
    Shape::Whole(0, 0, 10),
    "How many boxes are kept ready for an acquire at the default size.",
);
pub const SMALL: [Setting; 3] = size_settings!("kinds.*.presets.small", 2, 4.0, 32, "a small box");
pub const MEDIUM: [Setting; 3] =
    size_settings!("kinds.*.presets.medium", 4, 8.0, 32, "a medium box");
pub const LARGE: [Setting; 3] = size_settings!("kinds.*.presets.large", 8, 16.0, 32, "a large box");
pub const LARGEST: [Setting; 3] =
    size_settings!("kinds.*.largest", 16, 32.0, 256, "the largest box that can be asked for");
/// The defaults that differ for the kind `macos`, which needs more than Linux to do anything.
const MACOS_SIZES: [(&str, u32); 6] = [
    (SMALL[0].key, 4),
    (SMALL[1].key, 8),
    (MEDIUM[0].key, 6),
    (MEDIUM[1].key, 16),
    (LARGE[1].key, 32),
    (LARGEST[1].key, 64),
];
pub const BACKEND_ENABLED: Setting = setting(
    "backends.*.enabled",
    Shape::Switch(true),
    "Whether new boxes are made on the backend.",
);
pub const BACKEND_LABEL: Setting =
    setting("backends.*.label", Shape::Label, "Your own name for the backend.");
pub const BACKEND_BOXES: Setting = setting(
    "backends.*.fields.boxes",
    Shape::Whole(0, 0, 1000),
    "How many boxes it may hold on each host. 0 is no limit.",
);
pub const RESERVE_DISK: Setting = setting(
    "backends.*.fields.reserve-disk-gib",
    Shape::Whole(0, 0, 100_000),
    "GiB of its storage that must stay free for a new snapshot or box.",
);
pub const RESERVE_MEMORY: Setting = setting(
    "backends.*.fields.reserve-memory-mib",
    Shape::Whole(0, 0, 16_000_000),
    "MiB of its host's memory that must be available for a new box.",
);

pub(super) fn all() -> impl Iterator<Item = &'static Setting<'static>> {
    const GROUPS: [&[Setting]; 7] = [
        &[
            BOXES_PER_THREAD,
            DEFAULT_KIND,
            IDENTITY_RESET_BACKENDS,
            WIPED_PATHS,
            PER_BOX,
            KEEP_DAYS,
            ROOM_PERCENT,
            AGENTS_RESTORE,
            AGENTS_MEMORY,
            PICTURES,
            ENROL,
            THREAD_GRACE,
            NIGHTLY_IMAGES,
            FIRST_STANDARD_BUILD,
            NODE_URL,
            GITHUB_URL,
            NPM_URL,
            CHROME_URL,
            CEILING,
        ],
        &[KIND_ENABLED, DEFAULT_PRESET, SPARES],
        &SMALL,
        &MEDIUM,
        &LARGE,
        &LARGEST,
        &[BACKEND_ENABLED, BACKEND_LABEL, BACKEND_BOXES, RESERVE_DISK, RESERVE_MEMORY],
    ];
    GROUPS.into_iter().flatten()
}

const FIELDS: &str = "backends.*.fields.";

impl Config {
    /// Each option with each kind, backend or backend's host that it applies to.
    pub(super) fn settings(&self) -> Vec<(Setting<'_>, String)> {
        let scopes = |option: &Setting| match option.key {
            key if key.starts_with("kinds.") => self.kinds().into_iter().collect(),
            key if key.starts_with("backends.") => Vec::new(),
            key if key.contains('*') => self.backends().map(|id| id.as_str()).collect(),
            _ => vec![""],
        };
        let mut settings: Vec<(Setting, String)> = all()
            .flat_map(|option| scopes(option).into_iter().map(|scope| (*option, scope.to_owned())))
            .collect();
        for id in self.backends() {
            let mut own = vec![BACKEND_LABEL, BACKEND_ENABLED];
            own.extend(self.fields_of(id.as_str()).iter().map(Setting::of));
            let is_missing = |common: &Setting| self.declared(common, id.as_str()).is_none();
            own.extend(
                [BACKEND_BOXES, RESERVE_DISK, RESERVE_MEMORY].into_iter().filter(is_missing),
            );
            settings.extend(own.iter().map(|option| (*option, id.to_string())));
            for host in self.hosts_of(id) {
                settings.extend(own.iter().skip(1).map(|option| (*option, host_scope(id, host))));
            }
        }
        settings
    }

    /// A type may declare a field that all backends have, to give it another default.
    fn declared(&self, option: &Setting, backend: &str) -> Option<&Field> {
        let name = option.key.strip_prefix(FIELDS)?;
        self.fields_of(backend).iter().find(|field| field.name == name)
    }

    pub(super) fn default_value(&self, option: &Setting, scope: &str) -> Value {
        let of_macos = MACOS_SIZES.iter().find(|(key, _)| scope == "macos" && *key == option.key);
        if let Some((_, default)) = of_macos {
            return json!(default);
        }
        match option.key.starts_with(FIELDS) && scope.contains(".hosts.") {
            // A host's field is empty until it differs from the backend's.
            true if !option.is_secret() => json!(""),
            _ => self.declared(option, scope).map_or(*option, Setting::of).default_value(),
        }
    }
}

fn guest_paths(text: &str) -> Option<Vec<&str>> {
    let listed = text.split([',', '\n']).map(str::trim).filter(|path| !path.is_empty());
    let paths: Vec<_> = listed.map(|path| path.trim_end_matches('/')).collect();
    let is_plain = |path: &&str| {
        let rest = path.strip_prefix("~/").or(path.strip_prefix('/'));
        let is_name = |part: &str| !["", ".", ".."].contains(&part) && !part.contains(['*', '\0']);
        path.len() <= 1024 && rest.is_some_and(|rest| rest.split('/').all(is_name))
    };
    ((1..=100).contains(&paths.len()) && paths.iter().all(is_plain)).then_some(paths)
}

fn field_value(shape: FieldShape, tidy: &str) -> Value {
    match shape {
        FieldShape::Whole { .. } | FieldShape::Switch => tidy.parse().unwrap_or_else(|_| json!("")),
        FieldShape::Text | FieldShape::Lines => json!(tidy),
        FieldShape::Secret => json!({ "set": false }),
    }
}

impl<'a> Setting<'a> {
    pub(super) fn of(field: &'a Field) -> Self {
        Self { key: FIELDS, shape: Shape::Field(field), about: &field.about }
    }

    pub(super) fn is_secret(&self) -> bool {
        matches!(self.shape, Shape::Field(Field { shape: FieldShape::Secret, .. }))
    }

    pub(super) fn key_in(&self, scope: &str) -> String {
        let key = self.key.replace('*', scope);
        match self.shape {
            Shape::Field(field) => key + &field.name,
            _ => key,
        }
    }

    pub(super) fn default_value(&self) -> Value {
        match self.shape {
            Shape::Whole(default, ..) => json!(default),
            Shape::Decimal(default, ..) => json!(default),
            Shape::Switch(default) => json!(default),
            Shape::Label => json!(""),
            Shape::Preset => json!(Preset::Small),
            Shape::Kind(default) | Shape::Url(default) => json!(default),
            Shape::Backends => Value::Null,
            Shape::Paths(default) => json!(default),
            Shape::Field(field) => {
                field_value(field.shape, field.default.as_deref().unwrap_or_default())
            }
        }
    }

    pub(super) fn range(&self) -> String {
        match self.shape {
            Shape::Whole(_, least, most) => FieldShape::Whole { least, most }.range(),
            Shape::Decimal(_, least, most) => format!("a number from {least} to {most}"),
            Shape::Switch(_) => FieldShape::Switch.range(),
            Shape::Field(field) => field.shape.range(),
            Shape::Label => "text of up to 60 characters".to_owned(),
            Shape::Url(_) => "an http or https URL".to_owned(),
            Shape::Paths(_) => {
                "none, or up to 100 paths with commas between, each from / or ~/ and without . or .. or *".to_owned()
            }
            Shape::Preset => "small, medium or large".to_owned(),
            Shape::Kind(_) => "a kind from `bb-box kinds`".to_owned(),
            Shape::Backends => {
                "all, none, or IDs from `bb-box backend list` with commas between".to_owned()
            }
        }
    }

    pub(super) fn parse(&self, scope: &str, text: &str, config: &Config) -> Result<Value, Failure> {
        if self.is_secret() {
            return Err(Failure::refused(
                format!("{} is a secret", self.key_in(scope)),
                "Give it with --secret, --secret-file or --secrets-stdin of `bb-box backend set`.",
            ));
        }
        let word = text.trim().to_lowercase();
        if word.is_empty()
            && self.key.starts_with(FIELDS)
            && config.default_value(self, scope) == ""
        {
            return Ok(json!(""));
        }
        let value = match self.shape {
            Shape::Whole(_, least, most) => word
                .parse()
                .ok()
                .filter(|number: &u32| (least..=most).contains(number))
                .map(Value::from),
            Shape::Decimal(_, least, most) => word
                .parse()
                .ok()
                .filter(|number: &f64| (least..=most).contains(number))
                .map(Value::from),
            Shape::Switch(_) => FieldShape::Switch.tidy(text).and_then(|tidy| tidy.parse().ok()),
            Shape::Field(field) => {
                field.shape.tidy(text).map(|tidy| field_value(field.shape, &tidy))
            }
            Shape::Label => (text.chars().count() <= 60).then(|| json!(text)),
            Shape::Url(default) => {
                let has_scheme = ["http://", "https://"].iter().any(|it| word.starts_with(it));
                let is_plain = word.len() <= 2048 && word.bytes().all(|it| it.is_ascii_graphic());
                (has_scheme && is_plain || word == default)
                    .then(|| json!(text.trim().trim_end_matches('/')))
            }
            Shape::Preset => word.parse::<Preset>().ok().map(|preset| json!(preset)),
            Shape::Kind(_) => (config.kinds().contains(word.as_str())
                || json!(word) == self.default_value())
            .then(|| json!(word)),
            Shape::Backends if word == "all" => Some(Value::Null),
            Shape::Backends | Shape::Paths(_) if word == "none" => Some(json!([])),
            Shape::Paths(_) => guest_paths(text).map(|paths| json!(paths)),
            Shape::Backends => {
                let ids: Vec<_> =
                    word.split(',').map(str::trim).filter(|id| !id.is_empty()).collect();
                // A slip in a name would quietly turn the reset off.
                let is_known = |id: &&str| config.offered.keys().any(|known| known.as_str() == *id);
                (!ids.is_empty() && ids.iter().all(is_known)).then(|| json!(ids))
            }
        };
        value.ok_or_else(|| {
            let given: String = text.chars().take(80).collect();
            let message = format!(
                "{} must be {}, not \"{}\"",
                self.key_in(scope),
                self.range(),
                Printable(&given)
            );
            Failure::refused(message, "Give such a value. Nothing was changed.")
        })
    }
}
