//! Random IDs. They are checked wherever they are read, so they are safe in paths and commands.

use rand::{Rng, RngExt};
use sha2::{Digest, Sha256};

use super::{Failure, Printable, checked_text};

const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
const RANDOM_LENGTH: usize = 12;

fn check(prefix: &str, text: &str) -> Result<(), Failure> {
    let random = text.strip_prefix(prefix).unwrap_or_default();
    if random.len() == RANDOM_LENGTH && random.bytes().all(|byte| ALPHABET.contains(&byte)) {
        return Ok(());
    }
    Err(Failure::usage(
        format!("\"{}\" is not an ID", Printable(text)),
        format!("Give \"{prefix}\" and then {RANDOM_LENGTH} of a-z and 2-7."),
    ))
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal) => {
        checked_text!($(#[$doc])* $name, |text| check($prefix, text));

        impl $name {
            pub fn random(rng: &mut impl Rng) -> Self {
                let random = (0..RANDOM_LENGTH).map(|_| char::from(ALPHABET[rng.random_range(0..32)]));
                Self($prefix.chars().chain(random).collect())
            }

            /// The same key always gives the same ID.
            pub fn from_key(key: &str) -> Self {
                let digest = Sha256::digest(key);
                let letters = digest.iter().take(RANDOM_LENGTH).map(|byte| char::from(ALPHABET[usize::from(byte % 32)]));
                Self($prefix.chars().chain(letters).collect())
            }
        }
    };
}

id!(BoxId, "bx");
id!(SnapshotId, "sn");
id!(
    /// Chosen by the caller, so that a call can be repeated safely.
    OperationId,
    "op"
);
id!(CommandId, "cm");
id!(CredentialId, "cr");
id!(
    /// Put on all that an install makes. An install touches nothing that lacks it.
    InstallId,
    "in"
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_random_id_reads_back() {
        let id = BoxId::random(&mut rand::rng());
        assert_eq!(id.as_str().parse::<BoxId>().unwrap(), id);
    }

    #[test]
    fn a_peer_cannot_send_a_path_as_an_id() {
        for text in ["bx../../../etc", "", "bx", "snaaaaaaaaaaaa", "bxaaaaaaaaaaa1"] {
            let bytes = postcard::to_stdvec(text).unwrap();
            assert!(postcard::from_bytes::<BoxId>(&bytes).is_err(), "{text}");
        }
    }
}
