//! Filling an inventory from files, folders and standard input.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, anyhow, ensure};

use super::Inventory;
use super::item::{Origin, Source};
use crate::document::{decode_text, each_object};

const LARGEST_INPUT: u64 = 2 << 30;
const LARGEST_TEXT_KEPT: usize = 4 << 20;

enum Trouble {
    Syntax(String),
    InAnObject(anyhow::Error),
}

impl From<String> for Trouble {
    fn from(message: String) -> Self {
        Self::Syntax(message)
    }
}

/// `-` is standard input. `on_file` hears each name before it is read.
pub(crate) fn each_file(
    path: &Path,
    on_file: &dyn Fn(&str),
    read: &mut dyn FnMut(&str, Vec<u8>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let name = if path == "-" { "standard input".to_owned() } else { path.display().to_string() };
    let cannot_read = || format!("cannot read {name}");
    let too_large = || format!("{name}: it is larger than {} GiB", LARGEST_INPUT >> 30);
    let input: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin())
    } else if path.is_dir() {
        let files = manifests_in(path).with_context(cannot_read)?;
        ensure!(!files.is_empty(), "{name}: the folder has no .yaml, .yml or .json file");
        return files.iter().try_for_each(|file| each_file(file, on_file, read));
    } else {
        let file = File::open(path).with_context(cannot_read)?;
        ensure!(file.metadata().with_context(cannot_read)?.len() <= LARGEST_INPUT, too_large());
        Box::new(file)
    };
    on_file(&name);
    let mut bytes = Vec::new();
    input.take(LARGEST_INPUT + 1).read_to_end(&mut bytes).with_context(cannot_read)?;
    ensure!(bytes.len() as u64 <= LARGEST_INPUT, too_large());
    read(&name, bytes)
}

impl Inventory {
    pub(crate) fn read(&mut self, name: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        let text = decode_text(bytes).map_err(|why| anyhow!("{name}: {why}"))?;
        let source = Rc::new(Source {
            name: name.to_owned(),
            text: (text.len() <= LARGEST_TEXT_KEPT).then(|| text.clone()),
        });
        let read = each_object(&text, |object, place| {
            let origin = Origin { source: Rc::clone(&source), place: Some(place), maker: None };
            self.apply(object, origin).map_err(Trouble::InAnObject)
        });
        read.map_err(|trouble| match trouble {
            Trouble::Syntax(message) => anyhow!("{name}: {message}"),
            Trouble::InAnObject(error) => error,
        })
    }
}

/// By name and at any depth. Hidden entries and links to folders are passed over.
fn manifests_in(folder: &Path) -> std::io::Result<Vec<std::path::PathBuf>> {
    let (mut entries, mut files) = (fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?, Vec::new());
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if entry.file_type()?.is_dir() {
            files.extend(manifests_in(&path)?);
        } else if ["yaml", "yml", "json"].iter().any(|known| extension == *known) && !path.is_dir() {
            files.push(path);
        }
    }
    Ok(files)
}
