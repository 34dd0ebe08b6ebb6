//! What a base image's name says about it.

use crate::Drafter;

const DEBIAN_FAMILY: &str = "debian ubuntu jessie stretch buster bullseye bookworm trixie forky sid xenial \
    bionic focal jammy noble oracular plucky questing resolute";
const OTHER_SYSTEMS: &str = "alpine almalinux amazonlinux archlinux azurelinux busybox centos chainguard distroless \
    fedora gentoo mariner nanoserver nixos opensuse oraclelinux rockylinux scratch servercore ubi windows \
    windowsservercore wolfi";

/// Images, by their last name, that are one language on Debian or Ubuntu, and mise's name for it.
const LANGUAGES: [(&str, &str); 11] = [
    ("dotnet", "dotnet"),
    ("go", "go"),
    ("golang", "go"),
    ("java", "java"),
    ("javascript-node", "node"),
    ("node", "node"),
    ("php", "php"),
    ("python", "python"),
    ("ruby", "ruby"),
    ("rust", "rust"),
    ("typescript-node", "node"),
];

pub struct Base<'a> {
    image: &'a str,
    name: &'a str,
    tag: &'a str,
}

impl<'a> Base<'a> {
    pub fn of(image: &'a str) -> Self {
        let named = image.split('@').next().unwrap_or_default();
        let (name, tag) =
            named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((named, ""));
        Self {
            image,
            name: name.trim_start_matches("docker.io/").trim_start_matches("library/"),
            tag,
        }
    }

    fn mentions(&self, names: &str) -> bool {
        let mut words = [self.name, self.tag]
            .into_iter()
            .flat_map(|text| text.split(|letter: char| !letter.is_ascii_alphabetic()));
        words.any(|word| names.split(' ').any(|name| name == word))
    }

    fn of_dev_containers(&self) -> Option<&str> {
        self.name
            .strip_prefix("mcr.microsoft.com/")?
            .trim_start_matches("vscode/")
            .strip_prefix("devcontainers/")
    }

    pub fn is_debian_family(&self, uses_apt: bool) -> bool {
        let is_by_default = self.of_dev_containers().is_some()
            || self.language().is_some()
            || self.name == "buildpack-deps";
        !self.mentions(OTHER_SYSTEMS) && (self.mentions(DEBIAN_FAMILY) || is_by_default || uses_apt)
    }

    /// mise's name for the image's language, and its version.
    pub fn language(&self) -> Option<(&str, &str)> {
        let name = self.of_dev_containers().unwrap_or(self.name);
        let (_, language) = LANGUAGES.iter().find(|(image, _)| *image == name)?;
        let is_number = |part: &&str| part.starts_with(|first: char| first.is_ascii_digit());
        // The Dev Container images put their own version first.
        let version = self.tag.split('-').rfind(is_number);
        Some((
            language,
            version.unwrap_or(if self.tag.starts_with("lts") { "lts" } else { "latest" }),
        ))
    }

    /// Asks for the image's language, and lists the rest of it.
    pub fn translate(&self, cx: &mut Drafter, file: &str) {
        let mut why = "A box is Debian 12, and lacks whatever else this image has. Add what the project needs of it.".to_owned();
        if let Some((language, version)) = self.language() {
            cx.tools.want_unless_pinned(&mut cx.script, file, language, version);
            why = format!("Only its {language} is installed. {why}");
        }
        let is_ours = self.name == "debian"
            && (self.tag.starts_with("12") || self.tag.starts_with("bookworm"));
        if !is_ours {
            cx.script.leave(format!("The base image {}", self.image), why);
        }
    }
}
