version: 2

models:
  - name: candidate
    description: What the last sync added, replaced and removed.
  - name: promotion
    description: How the candidate compared with the live model.
    columns:
      - name: promoted
        data_tests:
          # Only a warning, so that the inbox is still routed, by the model that was live before.
          - accepted_values:
              arguments: {values: [true], quote: false}
              config: {severity: warn}
  - name: routed_inbox
    description: Each message with its team, which is null where the model is unsure.
    columns:
      - name: id
        data_tests: [unique, not_null]
  - name: inbox_drift
    description: Whether the last week's messages are unlike the tickets.
    columns:
      - name: drifted
        data_tests:
          - accepted_values:
              arguments: {values: [false], quote: false}
