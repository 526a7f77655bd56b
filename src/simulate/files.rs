//! Filling an inventory from files, folders and standard input.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, anyhow, ensure};

use super::Inventory;
use super::item::{Origin, Source};
use crate::document::{Unreadable, decode_text, each_object};

const LARGEST_INPUT: u64 = 2 << 30;
const LARGEST_TEXT_KEPT: usize = 4 << 20;

const CHUNK: u64 = 32 << 20;

pub(crate) fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

/// `-` is standard input. `on_file` hears each name before it is read.
pub(crate) fn each_file(
    path: &Path,
    on_file: &dyn Fn(&str),
    read: &mut dyn FnMut(&str, &[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let name = name_of(path);
    let cannot_read = || format!("cannot read {name}");
    let too_large = || format!("{name}: it is larger than the limit of {} GiB", LARGEST_INPUT >> 30);
    let (mut input, size): (Box<dyn Read>, _) = if path == "-" {
        (Box::new(std::io::stdin()), 0)
    } else if path.is_dir() {
        let files = manifests_in(path).with_context(cannot_read)?;
        ensure!(!files.is_empty(), "{name}: the folder has no .yaml, .yml or .json file");
        return files.iter().try_for_each(|file| each_file(file, on_file, read));
    } else {
        let file = File::open(path).with_context(cannot_read)?;
        let size = file.metadata().with_context(cannot_read)?.len();
        ensure!(size <= LARGEST_INPUT, too_large());
        (Box::new(file), size)
    };
    on_file(&name);
    // A stream's size is not known, and one buffer that doubles would take twice the limit to find out.
    let (mut chunks, mut total) = (Vec::new(), 0);
    loop {
        let room = if chunks.is_empty() && size > 0 { size + 1 } else { CHUNK };
        let mut chunk = Vec::new();
        if let Err(refusal) = chunk.try_reserve_exact(room as usize) {
            // More memory would not help an input that is over the limit, so find out which it is.
            let rest = std::io::copy(&mut input.take(LARGEST_INPUT + 1 - total), &mut std::io::sink());
            ensure!(total + rest.with_context(cannot_read)? <= LARGEST_INPUT, too_large());
            return Err(refusal).with_context(cannot_read);
        }
        let count = input.by_ref().take(room).read_to_end(&mut chunk).with_context(cannot_read)? as u64;
        total += count;
        ensure!(total <= LARGEST_INPUT, too_large());
        chunks.push(chunk);
        if count < room {
            break;
        }
    }
    let mut chunks = chunks.into_iter();
    let mut bytes = chunks.next().unwrap_or_default();
    bytes.try_reserve_exact(total as usize - bytes.len()).with_context(cannot_read)?;
    chunks.for_each(|chunk| bytes.extend_from_slice(&chunk));
    read(&name, &bytes)
}

impl Inventory {
    /// Returns the number of objects.
    pub(crate) fn read(&mut self, name: &str, bytes: &[u8]) -> anyhow::Result<usize> {
        let text = decode_text(bytes).map_err(|why| anyhow!("{name}: {why}"))?;
        let source = Rc::new(Source {
            name: name.to_owned(),
            text: (text.len() <= LARGEST_TEXT_KEPT).then(|| text.to_string()),
        });
        let mut count = 0;
        let read = each_object(&text, &mut |object, place| {
            count += 1;
            self.apply(object, Origin { source: Rc::clone(&source), place: Some(place), maker: None })
        });
        read.map(|()| count).map_err(|trouble| match trouble {
            Unreadable::Syntax(message) => anyhow!("{name}: {message}"),
            Unreadable::Object(error) => error,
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
