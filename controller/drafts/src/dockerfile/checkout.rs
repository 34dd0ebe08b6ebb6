//! Tells which RUN steps need files that a COPY would have brought. A build box has no checkout.

use std::collections::BTreeSet;

use crate::project::resolve;

/// Commands that work on the project in the current folder.
const ON_THE_PROJECT: &str = "autoreconf,bundle,cargo build,cargo chef,cargo fetch,cargo test,cmake,\
    composer install,dotnet build,dotnet publish,dotnet restore,gem build,go build,go mod,go test,gradle,make,mix,mvn,\
    npm ci,npm run,pip install -e,pip install -r,pip install .,pipenv install,pipenv sync,pnpm build,pnpm install,pnpm run,\
    poetry install,uv run,uv sync,yarn build,yarn install,yarn run";

#[derive(Default)]
pub struct Copied {
    /// Each file or folder that would be there.
    paths: BTreeSet<String>,
    /// Those that would be in a folder among other things.
    folders: BTreeSet<String>,
}

/// Without the leading slash.
pub fn absolute(folder: &str, path: &str) -> String {
    let (folder, path) =
        path.strip_prefix('/').map_or((folder, path), |path| ("", path.trim_start_matches('/')));
    resolve(folder, path).unwrap_or_default()
}

impl Copied {
    pub fn add(&mut self, folder: &str, sources: &[String], target: &str) {
        let target = absolute(folder, target);
        for source in sources {
            let name = source.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            self.paths.insert(absolute(&target, name));
        }
        // Much else is in these, so naming one says nothing.
        let shared = [
            "",
            "bin",
            "etc",
            "opt",
            "root",
            "tmp",
            "usr",
            "usr/bin",
            "usr/local",
            "usr/local/bin",
        ];
        if shared.contains(&target.as_str()) || target == folder {
            self.paths.remove(&target);
        } else {
            self.paths.insert(target.clone());
        }
        self.folders.insert(target);
    }

    pub fn is_needed_by(&self, command: &str, folder: &str) -> bool {
        let is_copied = |word: &str| {
            let path = absolute(folder, word);
            let parents = path.match_indices('/').map(|(end, _)| &path[..end]);
            // A bare word is more often a program or a package than a file.
            word.contains(['/', '.'])
                && parents.chain([path.as_str()]).any(|path| self.paths.contains(path))
        };
        if command
            .split(|letter: char| letter.is_whitespace() || "\"'();<>=|&".contains(letter))
            .any(is_copied)
        {
            return true;
        }
        let commands = command
            .split([';', '&', '|', '\n'])
            .map(|one| one.split_whitespace().collect::<Vec<_>>().join(" ") + " ");
        self.folders.contains(folder)
            && commands.take_while(|one| !one.starts_with("cd ")).any(|one| is_on_the_project(&one))
    }
}

fn is_on_the_project(command: &str) -> bool {
    let names_no_package = |rest: &str| rest.split_whitespace().all(|word| word.starts_with('-'));
    command.starts_with("./")
        || ["npm install ", "npm i ", "yarn "]
            .iter()
            .any(|start| command.strip_prefix(start).is_some_and(names_no_package))
        || ON_THE_PROJECT
            .split(',')
            .any(|start| command.strip_prefix(start).is_some_and(|rest| rest.starts_with(' ')))
}
