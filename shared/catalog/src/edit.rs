//! Lists, reads, stores and removes entities. The caller lets one change run at a time.

use std::path::{Path, PathBuf};
use std::{fs, io};

use outrigger_manifest::{Entity, EntityKind, Problem, document, keys};
use outrigger_transport::files::replace;
use outrigger_wire::v1::{
    ApplyEntityResponse, EntitySummary, GetEntityResponse, ListEntitiesResponse,
};
use outrigger_wire::{Code, Error, Operation, limits};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::files::{self, EntityFile};
use crate::{Catalog, Found, check, has_name, of_kinds};

const PAGE_SIZE: usize = 1000;
const NAME_BYTES: usize = 200;
const NOT_IN_A_FILE_NAME: &AsciiSet = &CONTROLS.add(b'/').add(b'%');

pub(crate) fn summary((file, entity): Found<'_>) -> EntitySummary {
    EntitySummary {
        kind: entity.kind.name().into(),
        name: entity.names.first().map(|parts| parts.join("/")).unwrap_or_default(),
        id: entity.id.clone().unwrap_or_default(),
        built_in: file.is_built_in(),
    }
}

fn about_file(problem: Problem) -> Error {
    problem.about("The file", Operation::Catalog)
}

/// Safe characters stay as they are, so that a file that breaks is still known by its name.
fn file_name(part: &str) -> String {
    let encode = |c: char| {
        if c.is_ascii() {
            utf8_percent_encode(c.encode_utf8(&mut [0; 4]), NOT_IN_A_FILE_NAME).to_string()
        } else {
            c.into()
        }
    };
    let name: String = part.chars().map(encode).collect();
    name.strip_prefix('.').map_or(name.clone(), |rest| format!("%2E{rest}"))
}

impl Catalog {
    /// Returns the folder that a kind is kept in, and all of its files.
    pub(crate) fn load_kind(&self, kind: EntityKind) -> Result<(&Path, Vec<EntityFile>), Error> {
        let why = match kind {
            EntityKind::Note => return Ok((&self.notes, files::load(&self.notes))),
            EntityKind::Machine => "Only enrolment makes a machine. Use `outrigger invite`.",
            EntityKind::Session => "A session is not kept in a catalog. Use `outrigger import`.",
            EntityKind::Other => {
                "A catalog has manifests, definitions, MCP servers, trust profiles and notes."
            }
            _ => return Ok((&self.folder, files::load(&self.folder))),
        };
        Err(Operation::Catalog.error(Code::InvalidRequest, why))
    }

    fn disk_error(&self) -> impl Fn(io::Error) -> Error {
        |error| {
            let message =
                format!("The catalog of `{}` could not be written. Check its disk.", self.machine);
            Operation::Catalog.error(Code::InternalError, message).because(&error)
        }
    }

    pub fn list(&self, kind: EntityKind, page_token: &str) -> Result<ListEntitiesResponse, Error> {
        let own = self.load_kind(kind)?.1;
        let mut entities: Vec<_> = [&own[..], files::defaults()]
            .into_iter()
            .flat_map(|files| of_kinds(files, &[kind]).map(summary).collect::<Vec<_>>())
            .collect();
        entities.sort_by(|a, b| a.name.cmp(&b.name));
        let start: usize = page_token.parse().unwrap_or_default();
        let end = start.saturating_add(PAGE_SIZE);
        Ok(ListEntitiesResponse {
            next_page_token: if end < entities.len() { end.to_string() } else { String::new() },
            entities: entities.into_iter().skip(start).take(PAGE_SIZE).collect(),
            broken_files: own.iter().filter(|file| file.entity.is_err()).count() as u32,
        })
    }

    fn require<'a>(
        &self,
        own: &'a [EntityFile],
        kind: EntityKind,
        name: &str,
    ) -> Result<Found<'a>, Error> {
        self.find(own, &[kind], name)?.ok_or_else(|| {
            let message = format!(
                "`{}` has no `{kind}` named `{name:.128}`. `outrigger get {kind}` lists them.",
                self.machine,
                kind = kind.name()
            );
            Operation::Catalog.error(Code::NotFound, message)
        })
    }

    /// Set `is_leaving` if the text is for another machine or a model. It must then hold no key.
    pub fn get(
        &self,
        kind: EntityKind,
        name: &str,
        is_leaving: bool,
    ) -> Result<GetEntityResponse, Error> {
        let own = self.load_kind(kind)?.1;
        let (file, entity) = self.require(&own, kind, name)?;
        if is_leaving {
            keys::check_none(&entity.payload).map_err(about_file)?;
        }
        Ok(GetEntityResponse { entity: Some(summary((file, entity))), text: file.text.clone() })
    }

    pub fn delete(&self, kind: EntityKind, name: &str) -> Result<EntitySummary, Error> {
        let own = self.load_kind(kind)?.1;
        let (file, entity) = self.require(&own, kind, name)?;
        if file.is_built_in() {
            return Err(self.refusal(&format!(
                "`{name}` is built in. Apply a file of that name to replace it"
            )));
        }
        fs::remove_file(&file.path).map_err(self.disk_error())?;
        Ok(summary((file, entity)))
    }

    /// `name` names an unnamed entity. Set `is_remote` if the text came from another machine.
    pub fn apply(
        &self,
        text: &str,
        name: &str,
        is_remote: bool,
    ) -> Result<ApplyEntityResponse, Error> {
        let mut entity = Entity::parse(text).map_err(about_file)?;
        let warnings = check(&entity).map_err(about_file)?;
        if is_remote {
            keys::check_none(&entity.payload).map_err(about_file)?;
        }
        if entity.names.is_empty() {
            if name.is_empty() || file_name(name) != name {
                return Err(about_file(Problem::invalid(
                    "names",
                    "is missing, and the file's own name cannot be used; add it",
                )));
            }
            entity.names = vec![vec![name.into()]];
        }
        let (folder, own) = self.load_kind(entity.kind)?;
        let old = self.replaced_file(&own, &entity)?;
        let path = self.store(folder, (&entity, text), old, &own)?;
        Ok(ApplyEntityResponse {
            entity: Some(summary((&files::parse_file(&path, Ok(text.into())), &entity))),
            replaced: old.is_some(),
            warnings: warnings.iter().take(limits::WARNINGS).map(ToString::to_string).collect(),
        })
    }

    /// Finds the file of the entity that this one takes the place of.
    pub(crate) fn replaced_file<'a>(
        &self,
        own: &'a [EntityFile],
        entity: &Entity,
    ) -> Result<Option<&'a EntityFile>, Error> {
        let keys: Vec<_> =
            entity.names.iter().map(|parts| parts.join("/")).chain(entity.id.clone()).collect();
        let kinds = [entity.kind];
        let same =
            of_kinds(own, &kinds).filter(|(_, other)| keys.iter().any(|key| has_name(other, key)));
        Ok(self.at_most_one(&keys[0], same)?.map(|(file, _)| file))
    }

    /// Writes an entity that has a name, and returns its path.
    pub(crate) fn store(
        &self,
        folder: &Path,
        (entity, text): (&Entity, &str),
        old: Option<&EntityFile>,
        own: &[EntityFile],
    ) -> Result<PathBuf, Error> {
        let name = &entity.names[0];
        if name.iter().map(|part| file_name(part).len() + 1).sum::<usize>() > NAME_BYTES {
            return Err(about_file(Problem::invalid(
                "names",
                "has a first name of over 200 bytes; shorten it",
            )));
        }
        let mut path = folder.join(entity.kind.name());
        path.extend(name.iter().map(|part| file_name(part)));
        path.add_extension(if document::is_json(text) { "json" } else { "yaml" });
        // A file is replaced where it is, unless it is named after another name than the new one.
        let kept = old.filter(|old| name.last() == Some(&old.stem));
        let path = kept.map_or(path, |old| old.path.clone());
        if kept.is_none()
            && own.iter().any(|file| {
                file.path == path && file.entity.is_ok() && old.is_none_or(|old| old.path != path)
            })
        {
            return Err(self.refusal("another entity's file is in the way. Rename that file"));
        }
        // A link to the real file stays a link.
        let real = path.canonicalize().unwrap_or(path.clone());
        real.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| replace(&real, text))
            .map_err(self.disk_error())?;
        if let Some(old) = old.filter(|old| old.path != path) {
            fs::remove_file(&old.path).map_err(self.disk_error())?;
        }
        Ok(path)
    }
}
