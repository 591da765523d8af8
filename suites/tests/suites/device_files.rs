//! Files with device code, laid out as the compilers lay them out.

pub const X86_64: u16 = 62;
pub const CUDA: u16 = 190;
pub const AMDGPU: u16 = 224;
pub const PTX: u16 = 1;
pub const CUBIN: u16 = 2;

/// Little-endian fields, each as its value and its width.
fn fields(fields: &[(usize, usize)]) -> Vec<u8> {
    let bytes = |&(value, width): &(usize, usize)| (value as u128).to_le_bytes()[..width].to_vec();
    fields.iter().flat_map(bytes).collect()
}

pub fn elf(machine: u16, abi: u8, flags: u32, sections: &[(&str, &[u8])]) -> Vec<u8> {
    let names: String = sections.iter().map(|(name, _)| format!("\0{name}")).collect();
    let names = names + "\0";
    let (mut body, mut table, mut name_at) = (Vec::new(), vec![0; 64], 1);
    for (name, content) in sections.iter().chain([&("", names.as_bytes())]) {
        let flags = if name.starts_with(".text") { 6 } else { 2 };
        table.extend(fields(&[(name_at, 4), (1, 4), (flags, 8), (0, 8), (64 + body.len(), 8)]));
        table.extend(fields(&[(content.len(), 8), (0, 8), (0, 16)]));
        name_at += name.len() + 1;
        body.extend(*content);
    }
    let header = [
        fields(&[(abi.into(), 8), (2, 2), (machine.into(), 2), (1, 4), (0, 16)]),
        fields(&[(64 + body.len(), 8), (flags as usize, 4), (64, 2), (0, 4), (64, 2)]),
        fields(&[(sections.len() + 2, 2), (sections.len() + 1, 2)]),
    ];
    [b"\x7fELF\x02\x01\x01\0".to_vec(), header.concat(), body, table].concat()
}

pub fn program(section: &str, records: &[Vec<u8>]) -> Vec<u8> {
    elf(X86_64, 0, 0, &[(".text", b"\xc3"), (section, &records.concat())])
}

/// Entries as kind, capability and flags.
pub fn container(entries: &[(u16, usize, usize)]) -> Vec<u8> {
    container_of(entries, &elf(CUDA, 8, 0, &[(".text.kernel", &[1; 16])]))
}

pub fn container_of(entries: &[(u16, usize, usize)], payload: &[u8]) -> Vec<u8> {
    let mut body = Vec::new();
    for &(kind, capability, flags) in entries {
        body.extend(fields(&[(kind.into(), 2), (0x101, 2), (64, 4), (payload.len(), 8), (0, 12)]));
        body.extend(fields(&[(capability, 4), (0, 8), (flags, 8), (0, 16)]));
        body.extend(payload);
    }
    [fields(&[(0xba55_ed50, 4), (1, 2), (16, 2), (body.len(), 8)]), body].concat()
}

pub fn bundle(targets: &[&str]) -> Vec<u8> {
    let mut bytes = [b"__CLANG_OFFLOAD_BUNDLE__", &*fields(&[(targets.len() + 1, 8)])].concat();
    let ids = targets.iter().map(|target| format!("hipv4-amdgcn-amd-amdhsa--{target}"));
    for id in ["host-x86_64-unknown-linux-gnu-".to_owned()].into_iter().chain(ids) {
        bytes.extend(fields(&[(512, 8), (32, 8), (id.len(), 8)]));
        bytes.extend(id.bytes());
    }
    bytes.resize(512, 0);
    bytes.extend([7; 32]);
    bytes
}

pub fn compress(version: usize, bundle: &[u8]) -> Vec<u8> {
    let payload = zstd::bulk::compress(bundle, 3).unwrap();
    let sizes = match version {
        1 => fields(&[(bundle.len(), 4)]),
        2 => fields(&[(24 + payload.len(), 4), (bundle.len(), 4)]),
        _ => fields(&[(32 + payload.len(), 8), (bundle.len(), 8)]),
    };
    [b"CCOB".to_vec(), fields(&[(version, 2), (1, 2)]), sizes, vec![9; 8], payload].concat()
}

pub fn offload_image(version: usize, kind: usize, triple: &str, arch: &str) -> Vec<u8> {
    let strings = format!("triple\0arch\0{triple}\0{arch}\0");
    let (size_width, last_field) = if version == 1 { (0, 40) } else { (8, 1) };
    let at = 72 + 2 * (16 + size_width);
    [
        fields(&[
            (0xad10_ff10, 4),
            (version, 4),
            (at + strings.len(), 8),
            (32, 8),
            (last_field, 8),
        ]),
        fields(&[(kind, 2), (1, 2), (0, 4), (72, 8), (2, 8), (0, 16)]),
        fields(&[(at, 8), (at + 12, 8), (triple.len(), size_width)]),
        fields(&[(at + 7, 8), (at + 13 + triple.len(), 8), (arch.len(), size_width)]),
        strings.into_bytes(),
    ]
    .concat()
}
