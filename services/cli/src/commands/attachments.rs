//! Reads the files of `run --attach`. A picture that is too large for a model is scaled down.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::{Path, PathBuf};

use image::codecs::jpeg::JpegEncoder;
use image::{
    DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Rgba, RgbaImage, imageops,
};
use outrigger_wire::v1::Media;
use outrigger_wire::{Code, limits};

use crate::failure::{Outcome, refuse};

const FILE_BYTES: usize = 32 << 20;
/// No provider refuses a picture of this width and height.
const MAX_SIDE: u32 = 2000;
/// Pictures leave this much of a message's limit to its text.
const TEXT_BYTES: usize = 64 << 10;
const JPEG_QUALITY: u8 = 85;

pub(super) fn read(paths: &[PathBuf]) -> Outcome<Vec<Media>> {
    let share = (limits::ITEM_BYTES - TEXT_BYTES) / paths.len().max(1);
    let read = |path: &PathBuf| {
        read_one(path, share).map_err(|why| {
            refuse(Code::InvalidRequest, format!("{} cannot be attached: {why}.", path.display()))
        })
    };
    let files = paths.iter().map(read).collect::<Outcome<Vec<_>>>()?;
    if files.iter().map(|file| file.data.len()).sum::<usize>() > limits::ITEM_BYTES {
        return Err(refuse(
            Code::LimitExceeded,
            "A message may have 1 MiB with its files. Name a large one in the prompt, for the model to read.",
        ));
    }
    Ok(files)
}

/// A picture is made to fit `share` bytes, if it is a PNG or a JPEG.
fn read_one(path: &Path, share: usize) -> Result<Media, String> {
    let mut data = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(FILE_BYTES as u64 + 1).read_to_end(&mut data));
    if read.map_err(|error| error.to_string())? > FILE_BYTES {
        return Err("it is over the limit of 32 MiB".into());
    }
    let mut media_type = Media::picture_type(&data).unwrap_or(Media::TEXT);
    if media_type == Media::TEXT {
        let text = str::from_utf8(&data).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or("it is neither UTF-8 text nor a PNG, JPEG, GIF or WebP picture")?;
        data = text.trim_start_matches('\u{feff}').into();
    } else if let Some(format) =
        ImageFormat::from_mime_type(media_type).filter(ImageFormat::reading_enabled)
        && let Some(smaller) = scaled_down(&data, format, share)
            .map_err(|error| format!("it is damaged, or too large ({error})"))?
    {
        data = smaller;
        media_type = ImageFormat::Jpeg.to_mime_type();
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy().into();
    Ok(Media { name, media_type: media_type.into(), data: data.into() })
}

/// Returns a JPEG, or `None` if the picture is small enough as it is.
fn scaled_down(data: &[u8], format: ImageFormat, bytes: usize) -> ImageResult<Option<Vec<u8>>> {
    let reader = || ImageReader::with_format(Cursor::new(data), format);
    let orientation = reader().into_decoder()?.orientation()?;
    let mut picture = reader().decode()?;
    let longest = picture.width().max(picture.height());
    if longest <= MAX_SIDE && data.len() <= bytes {
        return Ok(None);
    }
    picture.apply_orientation(orientation);
    let mut side = longest.min(MAX_SIDE);
    loop {
        picture = picture.thumbnail(side, side);
        // A JPEG has no transparency.
        let mut opaque =
            RgbaImage::from_pixel(picture.width(), picture.height(), Rgba([u8::MAX; 4]));
        imageops::overlay(&mut opaque, &picture, 0, 0);
        let mut jpeg = Vec::new();
        JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY)
            .encode_image(&DynamicImage::from(opaque).into_rgb8())?;
        side = side * 2 / 3;
        if jpeg.len() <= bytes || side == 0 {
            return Ok(Some(jpeg));
        }
    }
}
