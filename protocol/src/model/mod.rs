//! The things that every side talks about.

mod abilities;
mod backend;
mod box_key;
mod disk_path;
mod failure;
mod id;
mod identity;
mod image;
mod label;
mod name;
mod size;

pub use abilities::{
    Abilities, Account, KindAbilities, Price, RestoreMethod, Room, Sizing, Starts, Taking,
};
pub use backend::{BackendType, Field, FieldShape, Fields, Secret};
pub use box_key::BoxKey;
pub use disk_path::DiskPath;
pub use failure::{Failure, FailureKind};
pub use id::{BoxId, CommandId, CredentialId, InstallId, OperationId, SnapshotId};
pub use identity::{
    Digest, Fingerprints, ForkSafety, IdentityReading, Item, MarkerState, RESET_VERSION, Remains,
    ResetStatus, Verdict,
};
pub use image::{
    BaseImage, BaseRecord, BoxImage, IMAGE_CONTRACT, IMAGE_RECORD, ImageName, ImageRecord,
    KindLayer, Layer, LayerRecord, Project, Script,
};
pub use label::{BoxLabel, Capture, Origin, SnapshotLabel, Taker};
pub use name::{
    BackendId, BoxName, HostName, Note, Owner, Printable, SecretName, SnapshotName, ThreadName,
};
pub use size::{Bytes, Size};

/// Declares a string type that can only hold what `$check` accepts, however it was read.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(try_from = "String")]
        #[schemars(inline)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::model::Failure;

            fn try_from(text: String) -> Result<Self, Self::Error> {
                let check: fn(&str) -> Result<(), Self::Error> = $check;
                check(&text).map(|()| Self(text))
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::model::Failure;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.to_owned().try_into()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                $crate::model::Printable(&self.0).fmt(f)
            }
        }
    };
}
use checked_text;
