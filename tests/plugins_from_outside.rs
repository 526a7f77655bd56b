//! berth's own plugins, built as an outside crate builds its own. Here `crate::` leads only to the
//! library's public API, and no plugin can reach another. If one uses anything else, this does not compile.

#![allow(dead_code, reason = "they only have to compile")]

use berth_scheduler::*;

macro_rules! alone {
    ($($wrapper:ident: $folder:literal),*) => {$(
        #[path = $folder]
        mod $wrapper {
            #[path = "mod.rs"]
            mod plugin;
        }
    )*};
}

alone! {
    a: "../src/plugins/coscheduling",
    b: "../src/plugins/floating_ip",
    c: "../src/plugins/kube_cluster",
    d: "../src/plugins/open_local",
    e: "../src/plugins/pod_spread",
    f: "../src/plugins/dynamic_resources",
    g: "../src/plugins/extenders",
    h: "../src/plugins/queues"
}
