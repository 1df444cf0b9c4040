//! Tables, graphs, the page and exports.
