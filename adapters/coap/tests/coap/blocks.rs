use coap_lite::CoapOption::{Block1, Block2, ETag, Size1};

use crate::gateway::{call, outcome, service, text};
use crate::puppet::{CONTENT, Puppet, option, response};

const CONTINUE: u8 = 0x5f;
const SIXTEEN: &str = "sixteen bytes..|";

/// Serves a first block of 16 bytes and a last one, each under its own ETag.
async fn serve(device: &mut Puppet, etags: [u8; 2], last: &str) -> Vec<u8> {
    device.answer(CONTENT, &[(Block2, &[0x08]), (ETag, &etags[..1])], SIXTEEN).await;
    let request = device.answer(CONTENT, &[(Block2, &[0x10]), (ETag, &etags[1..])], last).await;
    assert_eq!(option(&request, Block2), [[0x10]]);
    request.payload
}

#[tokio::test]
async fn a_function_starts_over_when_its_answer_changes() {
    let mut device = Puppet::new().await;
    let answer = call(&service(device.address), "read", "a");
    serve(&mut device, [1, 2], "mixed").await;
    assert_eq!(serve(&mut device, [2, 2], "whole").await, br#"{"target":"a"}"#);
    assert_eq!(answer.await, text(&format!("{SIXTEEN}whole")));
}

#[tokio::test]
async fn an_action_is_never_made_again_for_its_answer() {
    let mut device = Puppet::new().await;
    let service = service(device.address);
    let answer = call(&service, "write", "a");
    assert_eq!(serve(&mut device, [1, 2], "mixed").await, b"");
    assert_eq!(outcome(answer.await), "Unclear: the answer changed while it was being fetched");

    let answer = call(&service, "write", "a");
    device.answer(CONTENT, &[(Block2, &[0x08])], SIXTEEN).await;
    device.answer(0x88, &[], "").await;
    assert_eq!(outcome(answer.await), "Unclear: 4.08 RequestEntityIncomplete");
}

#[tokio::test]
async fn blocks_that_do_not_fit_are_refused() {
    let mut device = Puppet::new().await;
    let service = service(device.address);
    for (block, body) in [(0x18, SIXTEEN), (0x10, "end"), (0x08, "short"), (0x08, "")] {
        let answer = call(&service, "read", "a");
        device.answer(CONTENT, &[(Block2, &[block])], body).await;
        assert_eq!(outcome(answer.await), "Unclear: the answer's blocks do not fit together");
    }
}

#[tokio::test]
async fn an_endless_answer_is_cut_off() {
    let mut device = Puppet::new().await;
    let answer = call(&service(device.address), "read", "a");
    let body = "x".repeat(1024);
    for number in 0..16 * 1024_u32 {
        let block = (number << 4 | 0x0e).to_be_bytes();
        device.answer(CONTENT, &[(Block2, &block[1..])], &body).await;
    }
    assert_eq!(outcome(answer.await), "Unclear: the answer is over 16 MiB");
}

#[tokio::test]
async fn transfers_of_one_resource_do_not_mix() {
    let mut device = Puppet::new().await;
    let service = service(device.address);
    let answers = ["a", "b", "c"].map(|target| (target, call(&service, "read", target)));
    // Like many small servers, it keeps one answer per resource, and gives no ETag.
    tokio::spawn(async move {
        let mut kept = String::new();
        loop {
            let request = device.receive().await;
            let reply = if option(&request, Block2).is_empty() {
                kept = String::from_utf8_lossy(&request.payload[11..12]).into();
                response(&request, CONTENT, &[(Block2, &[0x08])], SIXTEEN)
            } else {
                response(&request, CONTENT, &[(Block2, &[0x10])], &kept)
            };
            device.send(&reply).await;
        }
    });
    for (target, answer) in answers {
        assert_eq!(answer.await, text(&format!("{SIXTEEN}{target}")));
    }
}

#[tokio::test]
async fn an_upload_takes_the_size_that_the_device_asks_for() {
    let mut device = Puppet::new().await;
    let target = "t".repeat(1600);
    let answer = call(&service(device.address), "write", &target);
    let blocks = [
        device.answer(CONTINUE, &[(Block1, &[0x0d])], "").await,
        device.answer(CONTINUE, &[(Block1, &[0x2d])], "").await,
        device.answer(CONTENT, &[(Block1, &[0x35])], "done").await,
    ];
    assert_eq!(answer.await, text("done"));
    assert_eq!(option(&blocks[0], Size1), [1613_u16.to_be_bytes()]);
    assert_eq!(blocks.each_ref().map(|block| option(block, Block1)[0][0]), [0x0e, 0x2d, 0x35]);
    let body = blocks.map(|block| block.payload).concat();
    assert_eq!(body, format!(r#"{{"target":"{target}"}}"#).as_bytes());
}

#[tokio::test]
async fn a_request_that_is_too_large_is_sent_again_in_blocks() {
    let mut device = Puppet::new().await;
    let answer = call(&service(device.address), "write", "entrance");
    device.answer(0x8d, &[(Block1, &[])], "").await;
    assert_eq!(device.answer(CONTINUE, &[(Block1, &[0x08])], "").await.payload.len(), 16);
    assert_eq!(device.answer(CONTENT, &[(Block1, &[0x10])], "done").await.payload, br#"nce"}"#);
    assert_eq!(answer.await, text("done"));
}

#[tokio::test]
async fn an_upload_that_breaks_off_early_was_not_done() {
    let mut device = Puppet::new().await;
    let service = service(device.address);
    let answer = call(&service, "write", &"t".repeat(2000));
    device.answer(0xa0, &[], "").await;
    assert_eq!(outcome(answer.await), "Refused: 5.00 InternalServerError");

    // Unless the device acts on each block as it comes.
    let answer = call(&service, "write", &"t".repeat(2000));
    device.answer(0x44, &[(Block1, &[0x06])], "").await;
    device.answer(0x80, &[], "").await;
    assert_eq!(outcome(answer.await), "Unclear: 4.00 BadRequest");
}
