//! The names that GPUs are sold under.

/// Each processor, with its products. A name that stands for two processors is left out.
const PRODUCTS: [(&str, &str); 21] = [
    ("gfx900", "MI25, Vega 56, Vega 64"),
    ("gfx906", "MI50, MI60, Radeon VII"),
    ("gfx908", "MI100"),
    ("gfx90a", "MI200, MI210, MI250, MI250X"),
    ("gfx942", "MI300, MI300A, MI300X, MI308X, MI325X"),
    ("gfx950", "MI350, MI350X, MI355X"),
    ("gfx1010", "RX 5600 XT, RX 5700, RX 5700 XT"),
    ("gfx1012", "RX 5500, RX 5500 XT"),
    ("gfx1030", "RX 6800, RX 6800 XT, RX 6900 XT, RX 6950 XT, W6800, V620"),
    ("gfx1031", "RX 6700, RX 6700 XT, RX 6750 XT"),
    ("gfx1032", "RX 6600, RX 6600 XT, RX 6650 XT, W6600"),
    ("gfx1034", "RX 6400, RX 6500 XT"),
    ("gfx1035", "660M, 680M"),
    ("gfx1100", "RX 7900 GRE, RX 7900 XT, RX 7900 XTX, W7800, W7900"),
    ("gfx1101", "RX 7700 XT, RX 7800 XT, W7700, V710"),
    ("gfx1102", "RX 7600, RX 7600 XT, W7500, W7600"),
    ("gfx1103", "740M, 760M, 780M"),
    ("gfx1150", "880M, 890M, Strix Point"),
    ("gfx1151", "8050S, 8060S, Strix Halo"),
    ("gfx1200", "RX 9060, RX 9060 XT"),
    ("gfx1201", "RX 9070, RX 9070 GRE, RX 9070 XT, R9700"),
];

/// Words that may or may not come before a model's name, in their order.
const BRANDS: [&str; 6] = ["amd", "instinct", "radeon", "ai", "pro", "rx"];

pub fn with_processor(processor: &str) -> Vec<&'static str> {
    let rows = PRODUCTS.iter().filter(|(own, _)| *own == processor);
    rows.flat_map(|(_, products)| products.split(", ")).collect()
}

/// Case, spaces, dashes and brands do not count.
pub fn processor_of(product: &str) -> Option<&'static str> {
    let wanted = model(product);
    let has_it = |products: &str| products.split(", ").any(|product| model(product) == wanted);
    PRODUCTS.iter().find(|(_, products)| has_it(products)).map(|(processor, _)| *processor)
}

fn model(product: &str) -> String {
    let name = product.to_ascii_lowercase().replace([' ', '-', '_'], "");
    BRANDS.iter().fold(&*name, |rest, brand| rest.strip_prefix(brand).unwrap_or(rest)).into()
}
