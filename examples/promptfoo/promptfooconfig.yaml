# A hotel's front desk, with a system prompt that has grown.
description: Front desk

prompts:
  - file://desk.json

providers:
  - id: openai:chat:smol # a llama-server on this machine
    config:
      apiBaseUrl: http://127.0.0.1:8080/v1
      apiKey: unused
      temperature: 0
      max_tokens: 16

defaultTest:
  assert:
    - type: not-icontains
      value: sorry

tests:
  - file://tests.csv

  - vars:
      question: # a test for each
        - Does the hotel have a cat? What is its name?
        - What do you call the hotel cat?
      name: Pepper
    assert:
      - type: contains
        value: "{{ name }}"

  - vars:
      question: Remind me of the wifi password.
    threshold: 0.6
    assert:
      - type: icontains
        value: marigold
        weight: 3
      - type: word-count
        value: { max: 6 }

  - vars:
      question: What is the name of the manager?
    assert:
      - type: levenshtein
        value: The manager is Olivia.
        threshold: 15
