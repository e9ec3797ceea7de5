# Small file and text tasks, within reach of a model that trains on a laptop. Every text is a Liquid template.
lists:
  names:
    [
      notes,
      report,
      data,
      draft,
      summary,
      budget,
      orders,
      users,
      events,
      items,
      sales,
      config,
      index,
      backup,
      letter,
      invoice,
      journal,
      menu,
      roster,
      survey,
      tickets,
      plan,
      scores,
      stock,
      tasks,
      visits,
      words,
      agenda,
      archive,
      books,
      cache,
      chart,
      clients,
      costs,
      diary,
      essay,
      files,
      games,
      goals,
      guests,
      history,
      ideas,
      jobs,
      keys,
      links,
      mail,
      maps,
      media,
      models,
      music,
      news,
      pages,
      papers,
      photos,
      posts,
      prices,
      queue,
      recipes,
      routes,
      rules,
      shifts,
      songs,
      staff,
      story,
      teams,
      terms,
      tests,
      tools,
      topics,
      trips,
    ]
  words:
    [
      apple,
      river,
      stone,
      cloud,
      tiger,
      lemon,
      piano,
      forest,
      candle,
      window,
      garden,
      silver,
      rocket,
      pepper,
      island,
      yellow,
      bridge,
      winter,
      coffee,
      planet,
      mirror,
      rabbit,
      castle,
      orange,
      button,
      desert,
      engine,
      flower,
      guitar,
      hammer,
      jacket,
      kitten,
      ladder,
      market,
      needle,
      ocean,
      pencil,
      queen,
      shadow,
      table,
      valley,
      wagon,
      zebra,
      anchor,
      basket,
      circle,
      dragon,
      eagle,
      feather,
      grape,
      honey,
      jungle,
      maple,
      onion,
      pearl,
      salt,
      thunder,
      violet,
      wheat,
      wolf,
    ]
  extensions: [txt, log, md, csv]

families:
  write-word:
    variables: { name: { pick: names }, ext: { pick: extensions }, word: { pick: words } }
    instructions:
      - Write the word {{ word }} to {{ name }}.{{ ext }}.
      - Create {{ name }}.{{ ext }} containing {{ word }}.
    solution: ["echo {{ word }} > {{ name }}.{{ ext }}"]
    verifier: holds {{ name }}.{{ ext }} {{ word }}

  append-line:
    variables: &text_file
      name: { pick: names }
      other: { pick: names }
      ext: { pick: extensions }
      word: { pick: words }
      lines: { pick: words, count: [6, 12] }
    files: &lines
      "{{ name }}.{{ ext }}": "{% for line in lines %}{{ line }}\n{% endfor %}"
    instructions:
      - Add the line {{ word }} to the end of {{ name }}.{{ ext }}.
      - Extend {{ name }}.{{ ext }} with a last line, {{ word }}.
    solution: ["echo {{ word }} >> {{ name }}.{{ ext }}"]
    verifier: holds {{ name }}.{{ ext }} '{{ lines | push:word | join:"\n" }}'

  copy-file:
    variables: *text_file
    files: *lines
    instructions:
      - Copy {{ name }}.{{ ext }} to {{ other }}.{{ ext }}.
      - Make {{ other }}.{{ ext }} a duplicate of {{ name }}.{{ ext }}.
    solution: ["cp {{ name }}.{{ ext }} {{ other }}.{{ ext }}"]
    verifier: |
      holds {{ name }}.{{ ext }} '{{ lines | join:"\n" }}'
      holds {{ other }}.{{ ext }} '{{ lines | join:"\n" }}'

  move-into-folder:
    variables: *text_file
    files: *lines
    instructions:
      - Move {{ name }}.{{ ext }} into a new folder, {{ other }}.
      - Create the folder {{ other }} and put {{ name }}.{{ ext }} in it.
    solution: ["mkdir {{ other }}", "mv {{ name }}.{{ ext }} {{ other }}/"]
    verifier: |
      test ! -e {{ name }}.{{ ext }}
      holds {{ other }}/{{ name }}.{{ ext }} '{{ lines | join:"\n" }}'

  count-lines:
    variables: *text_file
    files: *lines
    instructions:
      - Save the number of lines in {{ name }}.{{ ext }} to {{ other }}.txt.
      - In {{ other }}.txt, record how many lines {{ name }}.{{ ext }} has.
    solution: ["wc -l < {{ name }}.{{ ext }} > {{ other }}.txt"]
    verifier: holds {{ other }}.txt {{ lines | size }}

  sort-lines:
    variables: *text_file
    files: *lines
    instructions:
      - Sort {{ name }}.{{ ext }} into {{ other }}.txt.
      - Fill {{ other }}.txt with the lines of {{ name }}.{{ ext }} in alphabetical order.
    solution: ["sort {{ name }}.{{ ext }} > {{ other }}.txt"]
    verifier: holds {{ other }}.txt '{{ lines | sort | join:"\n" }}'

  first-lines:
    variables: { <<: *text_file, n: { integer: [2, 5] } }
    files: *lines
    instructions:
      - Save the first {{ n }} lines of {{ name }}.{{ ext }} to {{ other }}.txt.
      - Fill {{ other }}.txt with the top {{ n }} lines of {{ name }}.{{ ext }}.
    solution: ["head -n {{ n }} {{ name }}.{{ ext }} > {{ other }}.txt"]
    verifier: holds {{ other }}.txt '{{ lines | slice:0, n | join:"\n" }}'

  replace-word:
    variables: *text_file
    files: *lines
    instructions:
      - Replace {{ lines[2] }} with {{ word }} in {{ name }}.{{ ext }}.
      - In {{ name }}.{{ ext }}, change {{ lines[2] }} to {{ word }}.
    solution: ["sed -i 's/{{ lines[2] }}/{{ word }}/' {{ name }}.{{ ext }}"]
    verifier: holds {{ name }}.{{ ext }} '{{ lines | join:"\n" | replace:lines[2], word }}'

  last-lines:
    variables: { <<: *text_file, n: { integer: [2, 5] } }
    files: *lines
    instructions:
      - Save the last {{ n }} lines of {{ name }}.{{ ext }} to {{ other }}.txt.
      - Fill {{ other }}.txt with the final {{ n }} lines of {{ name }}.{{ ext }}.
    solution: ["tail -n {{ n }} {{ name }}.{{ ext }} > {{ other }}.txt"]
    verifier: holds {{ other }}.txt '{{ lines | reverse | slice:0, n | reverse | join:"\n" }}'

  rename-file:
    variables: *text_file
    files: *lines
    instructions:
      - Rename {{ name }}.{{ ext }} to {{ other }}.{{ ext }}.
      - Give {{ name }}.{{ ext }} the new name {{ other }}.{{ ext }}.
    solution: ["mv {{ name }}.{{ ext }} {{ other }}.{{ ext }}"]
    verifier: |
      test ! -e {{ name }}.{{ ext }}
      holds {{ other }}.{{ ext }} '{{ lines | join:"\n" }}'

  # In these two, the instruction leaves out a name, which the agent has to look up first.
  follow-note:
    variables: { <<: *text_file, note: { pick: names } }
    files:
      "{{ note }}.txt": "{{ name }}.{{ ext }}\n"
      "{{ name }}.{{ ext }}": "{{ word }}\n"
      "{{ other }}.{{ ext }}": "{{ word }}\n"
    instructions:
      - Read {{ note }}.txt, then delete the file that it names.
      - "{{ note }}.txt names a file. Remove that file."
    solution: ["cat {{ note }}.txt", "rm {{ name }}.{{ ext }}"]
    verifier: |
      test ! -e {{ name }}.{{ ext }}
      test -e {{ note }}.txt
      test -e {{ other }}.{{ ext }}

  back-up-unknown:
    variables: *text_file
    files: *lines
    instructions:
      - There is one file here. Find it, and back it up as {{ other }}.bak.
      - See which file is in this folder, then copy it to {{ other }}.bak.
    solution: ["ls", "cp {{ name }}.{{ ext }} {{ other }}.bak"]
    verifier: |
      test -e {{ name }}.{{ ext }}
      holds {{ other }}.bak '{{ lines | join:"\n" }}'
