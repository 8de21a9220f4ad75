version: 2

models:
  - name: ticket_model
    description: What the last sync added, replaced and removed.
  - name: routed_inbox
    description: Each message with its team, which is null where the model is unsure.
    columns:
      - name: id
        data_tests: [unique, not_null]
