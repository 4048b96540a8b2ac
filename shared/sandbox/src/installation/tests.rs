use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

/// A user's home, whose `work` folder is untrusted.
struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn at(&self, path: &str) -> PathBuf {
        let path = self.0.path().canonicalize().unwrap().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn file(&self, path: &str, text: &str) {
        fs::write(self.at(path), text).unwrap();
        fs::set_permissions(self.at(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        symlink(self.at(target), self.at(path)).unwrap();
    }

    fn readable(&self, program: &str, args: &[&str]) -> Vec<String> {
        let home = self.at("");
        let work = self.at("work");
        let finder = Finder {
            search_path: &self.at(".nvm/versions/v22/bin").display().to_string(),
            cwd: &work,
            user_home: Some(&home),
            untrusted: std::slice::from_ref(&work),
        };
        let args: Vec<_> = args.iter().map(ToString::to_string).collect();
        let paths = finder.installation(&self.at(program), &args).readable;
        let inside = paths.iter().filter_map(|path| path.strip_prefix(&home).ok());
        inside.map(|path| path.display().to_string()).collect()
    }
}

#[test]
fn an_npm_program_gets_its_packages_and_its_node() {
    let home = Home::new();
    home.file(".nvm/versions/v22/bin/node", "");
    home.file("app/node_modules/a/node_modules/b/cli.js", "#!/usr/bin/env node\n");
    home.link("app/node_modules/.bin/b", "app/node_modules/a/node_modules/b/cli.js");
    assert_eq!(
        home.readable("app/node_modules/.bin/b", &[]),
        ["app/node_modules", ".nvm/versions"]
    );

    let script = "../app/node_modules/.bin/b";
    fs::create_dir(home.at("work")).unwrap();
    let by_node = home.readable(".nvm/versions/v22/bin/node", &["--trace-exit", script]);
    assert_eq!(by_node, [".nvm/versions", "app/node_modules"]);
}

#[test]
fn a_virtualenv_gets_itself_and_its_base() {
    let home = Home::new();
    home.file(".pyenv/versions/3/bin/python", "");
    home.file("env/pyvenv.cfg", "");
    home.file("env/lib/site.py", "");
    home.link("env/bin/python", ".pyenv/versions/3/bin/python");
    home.file("env/bin/tool", &format!("#!{}\n", home.at("env/bin/python").display()));
    let mut readable = home.readable("env/bin/tool", &[]);
    readable.sort();
    readable.dedup();
    assert_eq!(readable, [".pyenv", "env/bin", "env/bin/tool", "env/lib", "env/pyvenv.cfg"]);
}

#[test]
fn a_conda_environment_also_gets_its_data_but_not_its_settings() {
    let home = Home::new();
    for file in ["bin/node", "conda-meta/history", "share/zone", "ssl/openssl.cnf", ".condarc"] {
        home.file(&format!("conda/{file}"), "");
    }
    assert_eq!(
        home.readable("conda/bin/node", &[]),
        ["conda/bin", "conda/share", "conda/ssl", "conda/bin/node"]
    );
}

#[test]
fn a_program_in_the_home_does_not_open_the_home() {
    let home = Home::new();
    home.file(".local/share/keys", "");
    home.file(".local/bin/tool", "");
    home.file("tool", "");
    assert_eq!(home.readable(".local/bin/tool", &[]), [".local/bin", ".local/bin/tool"]);
    assert_eq!(home.readable("tool", &[]), ["tool"]);
}

#[test]
fn a_planted_link_or_interpreter_earns_only_a_known_toolchain() {
    let home = Home::new();
    home.file("private/bin/tool", "");
    home.link("work/link", "private/bin/tool");
    home.file("work/script", &format!("#!{}\n", home.at("private/bin/tool").display()));
    assert_eq!(home.readable("work/link", &[]), [""; 0]);
    assert_eq!(home.readable("work/script", &[]), [""; 0]);

    home.file(".pyenv/versions/3/bin/python", "");
    home.link("work/env/bin/python", ".pyenv/versions/3/bin/python");
    assert_eq!(home.readable("work/env/bin/python", &[]), [".pyenv"]);
}
