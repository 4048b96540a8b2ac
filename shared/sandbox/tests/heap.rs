//! It measures its own process, so no other test shares this program.

#![cfg(target_env = "gnu")]

use std::time::Duration;

use outrigger_sandbox::heap;

#[cfg(test)]
fn resident_mib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let (_, rest) = status.split_once("RssAnon:").unwrap();
    rest.split_whitespace().next().unwrap().parse::<u64>().unwrap() / 1024
}

#[tokio::test(start_paused = true)]
async fn memory_that_was_freed_between_blocks_in_use_goes_back_to_the_system() {
    let before = resident_mib();
    let mut blocks: Vec<_> = (0..2048).map(|_| Some(vec![1_u8; 32 * 1024])).collect();
    for run in std::hint::black_box(&mut blocks).chunks_mut(32) {
        run[1..].fill(None);
    }
    assert!(resident_mib() >= before + 48, "glibc gave it back unasked");

    tokio::time::timeout(Duration::from_secs(15), heap::keep_trimmed()).await.unwrap_err();

    assert!(resident_mib() <= before + 16, "{before} MiB before, {} after", resident_mib());
    assert!(blocks.iter().flatten().flatten().all(|byte| *byte == 1));
}
