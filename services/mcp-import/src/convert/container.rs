//! Turns `docker run` into an image, with the folders and the variables that it was given.

use std::path::Path;

use outrigger_manifest::is_image_name;
use outrigger_manifest::placeholder::escape;
use outrigger_wire::IMAGE_ENTRYPOINT;
use serde_json::{Map, Value, json};

use super::paths::PathKind;
use super::{Converter, SkipReason, Status, profile_name};

pub(super) const ENGINES: [&str; 3] = ["docker", "podman", "nerdctl"];
/// Where Docker looks for an image whose name has no registry. Podman has no such default.
const DOCKER_REGISTRY: &str = "docker.io";
/// The flags that change nothing here, without and with a value.
const IDLE_SWITCHES: [&str; 9] =
    ["-i", "-t", "-it", "-ti", "--interactive", "--rm", "--init", "--read-only", "--quiet"];
const IDLE_OPTIONS: [&str; 8] =
    ["--name", "--pull", "--platform", "--cap-drop", "--label", "-l", "--user", "-u"];

const NOT_A_RUN: SkipReason = "Its container engine would do the work outside any sandbox. Only `run` of an image can be imported.";
const UNKNOWN_FLAG: SkipReason = "Its `run` has a flag that a trust profile cannot stand for, such as `--privileged`, `--env-file` or a named volume.";

#[derive(Debug, Default, PartialEq)]
struct Run<'a> {
    image: &'a str,
    entrypoint: Option<&'a str>,
    args: &'a [String],
    /// Each is `NAME` or `NAME=VALUE`.
    variables: Vec<&'a str>,
    binds: Vec<Bind<'a>>,
}

#[derive(Debug, PartialEq)]
struct Bind<'a> {
    source: &'a str,
    target: &'a str,
    is_read_only: bool,
}

impl<'a> Bind<'a> {
    /// Reads `SOURCE:TARGET[:OPTIONS]`.
    fn of_volume(text: &'a str) -> Option<Self> {
        let mut parts = text.splitn(3, ':');
        let (source, target) = (parts.next()?, parts.next()?);
        Some(Self {
            source,
            target,
            is_read_only: parts.flat_map(|options| options.split(',')).any(|it| it == "ro"),
        })
    }

    /// Reads `type=bind,src=SOURCE,dst=TARGET[,ro]`.
    fn of_mount(text: &'a str) -> Option<Self> {
        let fields =
            || text.split(',').map(|field| field.split_once('=').unwrap_or((field, "true")));
        let get = |names: &[&str]| {
            fields().find(|(name, _)| names.contains(name)).map(|(_, value)| value)
        };
        get(&["type"]).filter(|kind| *kind == "bind")?;
        let is_read_only =
            get(&["ro", "readonly"]).is_some_and(|value| !["false", "0"].contains(&value));
        Some(Self {
            source: get(&["src", "source"])?,
            target: get(&["dst", "destination", "target"])?,
            is_read_only,
        })
    }

    /// A granted folder keeps its own path, so a word that names the target must name the source.
    fn rewrite(&self, word: &str) -> Option<String> {
        let (flag, path) = word
            .split_once('=')
            .filter(|_| word.starts_with('-'))
            .map_or(("", word), |(_, path)| word.split_at(word.len() - path.len()));
        let rest = Path::new(path).strip_prefix(self.target).ok()?;
        let moved: std::path::PathBuf = Path::new(self.source).join(rest).components().collect();
        Some(format!("{flag}{}", moved.display()))
    }
}

fn parse(args: &[String]) -> Result<Run<'_>, SkipReason> {
    let mut rest = match args {
        [first, second, rest @ ..] if first == "container" && second == "run" => rest,
        [first, rest @ ..] if first == "run" => rest,
        _ => return Err(NOT_A_RUN),
    };
    let mut run = Run::default();
    while let Some(word) = rest.split_off_first() {
        if !word.starts_with('-') {
            return Ok(Run { image: word, args: rest, ..run });
        }
        if IDLE_SWITCHES.contains(&word.as_str()) {
            continue;
        }
        let next = || Some((word.as_str(), rest.split_off_first()?.as_str()));
        let (flag, value) = word.split_once('=').or_else(next).ok_or(NOT_A_RUN)?;
        // The engine's own socket, or any other, would lead out of the sandbox.
        let folder = |bind: Option<Bind<'_>>| {
            bind.is_some_and(|bind| bind.source.contains('/') && !bind.source.ends_with(".sock"))
        };
        match flag {
            "-e" | "--env" => run.variables.push(value),
            "-v" | "--volume" if folder(Bind::of_volume(value)) => {
                run.binds.extend(Bind::of_volume(value))
            }
            "--mount" if folder(Bind::of_mount(value)) => run.binds.extend(Bind::of_mount(value)),
            "--entrypoint" => run.entrypoint = Some(value),
            // The profile says what it can reach.
            "--network" | "--net" => {}
            _ if IDLE_OPTIONS.contains(&flag) => {}
            _ => return Err(UNKNOWN_FLAG),
        }
    }
    Err(NOT_A_RUN)
}

fn with_registry(image: &str) -> String {
    let has_registry = image
        .split_once('/')
        .is_some_and(|(first, _)| first.contains(['.', ':']) || first == "localhost");
    if has_registry { image.into() } else { format!("{DOCKER_REGISTRY}/{image}") }
}

impl Converter<'_> {
    /// Returns the connection and the profile. `given` is the environment that the engine had.
    pub(super) fn container(
        &mut self,
        engine: &str,
        args: &[String],
        given: &Map<String, Value>,
    ) -> Result<(Value, Value), SkipReason> {
        let run = parse(args)?;
        if !is_image_name(run.image) {
            return Err("The name of its image cannot be read.");
        }
        let mut unnamed =
            Vec::from_iter(run.binds.iter().filter(|bind| bind.source != bind.target));
        let mut rewrite = |word: &str| {
            let deepest = run
                .binds
                .iter()
                .filter(|bind| bind.rewrite(word).is_some())
                .max_by_key(|bind| bind.target.len());
            unnamed.retain(|bind| Some(*bind) != deepest);
            deepest.and_then(|bind| bind.rewrite(word)).unwrap_or_else(|| word.into())
        };
        let words = Vec::from_iter(run.args.iter().map(|arg| escape(&rewrite(arg))));
        let mut env = Map::new();
        for variable in &run.variables {
            let (name, value) =
                match (variable.split_once('='), given.get(*variable).and_then(Value::as_str)) {
                    (Some((name, value)), _) => (name, self.expand_setting(name, &rewrite(value))),
                    (None, Some(value)) => (*variable, rewrite(value)),
                    (None, None) => {
                        (*variable, self.expand_setting(variable, &format!("${{{variable}}}")))
                    }
                };
            env.insert(name.into(), value.into());
        }
        for Bind { source, target, .. } in unnamed {
            let note = format!(
                "It will find {source} under that path, and not at {target}. Name it so in the entry's `args` or `env`."
            );
            self.note(Status::NeedsPath, note);
        }
        let paths =
            Vec::from_iter(run.binds.iter().map(|bind| {
                self.grant_as(bind.source.into(), PathKind::Folder, bind.is_read_only)
            }));
        let image = if engine == "podman" { run.image.into() } else { with_registry(run.image) };
        let note = format!(
            "It runs in the image `{image}`, which podman fetches, and which it cannot write to. It can reach no network. If \
             it needs one, put `allowed-hosts` in place of `network-capabilities` in the profile `{}`.",
            profile_name(self.name)
        );
        self.note(Status::Ready, note);
        let command = escape(run.entrypoint.unwrap_or(IMAGE_ENTRYPOINT));
        let target = json!({"type": "local", "target": {"type": "container", "image": image}});
        Ok((
            json!({"kind": "stdio", "command": command, "args": words, "env": env}),
            json!({"filesystem-paths": paths, "network-capabilities": [], "default-execution-target": target}),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn what_would_lead_out_of_a_sandbox_is_not_imported() {
        for line in [
            "exec -i c server",
            "mcp gateway run",
            "run -i",
            "run --privileged image x",
            "run --pid=host image",
            "run -v /var/run/docker.sock:/var/run/docker.sock image",
            "run -v named:/data image",
            "run --mount type=volume,src=a/b,dst=/c image",
        ] {
            assert!(parse(&words(line)).is_err(), "{line}");
        }
    }

    #[test]
    fn flags_end_at_the_image_and_a_target_becomes_its_source() {
        let line = words(
            "run -i --rm -e A --env=B=c --mount type=bind,src=/h/p,dst=/p,ro a/b:1 -v --dir=/p/x /px",
        );
        let run = parse(&line).unwrap();
        assert_eq!(
            (run.image, &run.variables[..], run.binds[0].is_read_only),
            ("a/b:1", &["A", "B=c"][..], true)
        );
        let rewritten = Vec::from_iter(run.args.iter().map(|arg| run.binds[0].rewrite(arg)));
        assert_eq!(rewritten, [None, Some("--dir=/h/p/x".into()), None]);
    }
}
