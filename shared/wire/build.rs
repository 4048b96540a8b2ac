//! Generates the API's Rust code from the proto package, with no `protoc`.

use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const ROOT: &str = "../../proto";
    println!("cargo::rerun-if-changed={ROOT}");

    let mut files = fs::read_dir(format!("{ROOT}/outrigger/v1"))?
        .map(|entry| entry.map(|entry| entry.path()))
        .collect::<Result<Vec<_>, _>>()?;
    files.sort();
    let mut compiler = protox::Compiler::new([ROOT])?;
    compiler.include_imports(true).include_source_info(true).open_files(files)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    let mut bare = compiler.file_descriptor_set();
    bare.file.iter_mut().for_each(|file| file.source_code_info = None);
    fs::write(out.join("bare-descriptors.bin"), bare.encode_to_vec())?;

    let mut config = prost_build::Config::new();
    config.enable_type_names().type_name_domain(["."], "type.googleapis.com");
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .build_transport(false)
        .codec_path("crate::codec::Codec")
        .skip_debug([".outrigger.v1.EnrollRequest", ".outrigger.v1.InviteResponse"])
        .compile_fds_with_config(compiler.file_descriptor_set(), config)?;
    Ok(())
}
