# pi-subagents-tui run examples/convert.yaml
- name: find
  agent: explore
  task: List the JavaScript files that still use var.
- name: fix
  each: ["@find"]
  task: Convert {item} to const and let.
  check: node --check {item}
- name: review
  agent: reviewer
  after: [fix]
  task: Review the conversion.
