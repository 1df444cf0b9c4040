// Searches a graph as --focus would: search.rs describes the index. Nodes go by their number in it.
class Search {
  // Throws if `pattern` is no regular expression.
  constructor(index, pattern) {
    const wanted = pattern.startsWith("(?i)") ? new RegExp(pattern.slice(4), "i") : new RegExp(pattern);
    const terms = index.terms.map((term) => wanted.test(term));
    this.nodes = index.nodes;
    this.frames = index.frames.map((own) => own.some((term) => terms[term]));
    this.sets = [false];
    for (const [earlier, term] of index.links) this.sets.push(this.sets[earlier] || terms[term]);
  }

  // Whether the node's own frame matches.
  shows(node) {
    return this.frames[this.nodes[node][0]];
  }

  // The part of its own weight that matches in frames which are not drawn.
  hides(node) {
    const parts = this.nodes[node];
    let found = 0;
    for (let at = 1; parts.length > at; at += 2) if (this.sets[parts[at]]) found += parts[at + 1];
    return Math.min(1, found / 1000);
  }
}
