# Model-written replies to the prompts in recipes/prompts/generate.yaml, untidy on purpose.
# Each step lists its first reply, and then its replies to each request for a repair.
plain:
  axes: { fixture_kind: [text_only], verifier_kind: [exact_text] }
  task:
    - |
      Here is a task. The <instruction> comes first.
      <instruction>
      /app/sales.txt has one amount in cents per line. Write their sum to /app/total.txt.
      </instruction>
      <truth>
      The amounts are the whole numbers from 1 to 2000, and the total is their sum.
      </truth>
      <secrets>
      2001000
      </secrets>
  environment:
    - |
      <packages></packages>
      <setup>
      seq 1 2000 >/app/sales.txt
      echo 2001000 >/private/total
      </setup>
      <initial_test>
      def test_sales():
          assert len(open("/app/sales.txt").readlines()) == 2000
      </initial_test>
  verifier:
    - |
      Sure! This recomputes the total.
      ```python
      def test_total():
          assert open("/app/total.txt").read().strip() == str(sum(range(2001)))
      ```
  solution:
    - <solution>awk '{ s += $1 } END { print s }' sales.txt >total.txt</solution>

gate-code:
  axes: { fixture_kind: [image], verifier_kind: [exact_text] }
  task:
    - |
      <think>I should hide the code in the picture and keep <truth> short.</think>
      <instruction>
      Our courier sent a scan, /app/in/note.png. Put the gate code from it, digits only, in /app/code.txt.
      </instruction>
      <truth>
      The scan has two lines: "Deliver to the north dock" and "Gate code 482913".
      </truth>
      <secrets>482913</secrets>
  environment:
    - |
      <fixture>
      ```yaml
      path: /app/in/note.png
      lines: [Deliver to the north dock, Gate code 482913]
      ```
      </fixture>
      <setup>
      true
      </setup>
      <initial_test>
      ```python
      def test_scan():
          assert open("/app/in/note.png", "rb").read(4) == b"\x89PNG"
      ```
      </initial_test>
      Let me know if you would like a longer note!
  verifier:
    - |
      <verifier>
      def test_code():
          assert open("/app/code.txt").read().strip() == "482913"
      </verifier>
  solution:
    - |
      ```bash
      tesseract in/note.png - --psm 6 | grep -oE '[0-9]+' >code.txt
      ```

voicemail:
  axes: { fixture_kind: [audio], verifier_kind: [exact_text] }
  task:
    - |
      <instruction>
      A customer left /app/order.wav. Write the colour and the weekday in it to /app/order.txt, in lower case, as COLOUR,DAY.
      </instruction>
      <truth>
      The message is "please send the yellow boxes to my office on monday morning". The key words are yellow and monday.
      </truth>
      <secrets>
      yellow,monday
      </secrets>
  environment:
    - |
      <fixture>
      {"path": "/app/order.wav", "transcript": "please send the yellow boxes to my office on monday morning"}
      </fixture>
      <setup>true</setup>
      <initial_test>
      import wave
      def test_recording():
          assert wave.open("/app/order.wav").getframerate() == 16000
      </initial_test>
    - |
      I left out the key words. Here is everything again.
      <fixture>
      path: /app/order.wav
      transcript: please send the yellow boxes to my office on monday morning
      key_words: [yellow, monday]
      </fixture>
      <setup>true</setup>
      <initial_test>
      import wave
      def test_recording():
          assert wave.open("/app/order.wav").getframerate() == 16000
      </initial_test>
  verifier:
    - |
      <verifier>
      def test_order():
          assert open("/app/order.txt").read().strip() == "yellow,monday"
      </verifier>
  solution:
    - |
      <solution>
      pocketsphinx_continuous -infile order.wav -logfn /dev/null |
        grep -owE 'red|green|blue|yellow|black|white|(mon|tues|wednes|thurs|fri|satur|sun)day' | paste -sd, >order.txt
      </solution>

panel:
  axes: { fixture_kind: [video], verifier_kind: [metric_threshold] }
  task:
    - |
      <instruction>
      /app/panel.mp4 films a pump's status panel. Write the word shown in each frame, one per
    - |
      <instruction>
      /app/panel.mp4 films a pump's status panel. Write the word shown in each frame, one per line, to /app/status.txt.
      At least 90% of the frames must be right.
      </instruction>
      <truth>
      The scenes are READY for 3 frames, ALARM for 2 and PAUSED for 4.
      </truth>
  environment:
    - |
      <fixture>
      path: /app/panel.mp4
      scenes: [{ text: READY, frames: 3 }, { text: ALARM, frames: 2, colour: pink }, { text: PAUSED, frames: 4 }]
      </fixture>
      <setup>true</setup>
      <initial_test>
      import os
      def test_video():
          assert os.path.getsize("/app/panel.mp4") > 0
      </initial_test>
  verifier:
    - |
      <verifier>
      def test_accuracy():
          truth = ["READY"] * 3 + ["ALARM"] * 2 + ["PAUSED"] * 4
          found = open("/app/status.txt").read().split()
          accuracy = sum(a == b for a, b in zip(truth, found)) / max(len(truth), len(found))
          assert accuracy >= 0.9, f"accuracy {accuracy:.2f}, wanted 0.90"
      </verifier>
  solution:
    - |
      <solution>
      mkdir frames && ffmpeg -nostdin -v error -i panel.mp4 frames/%03d.png
      for frame in frames/*; do OMP_THREAD_LIMIT=1 tesseract "$frame" - --psm 7; done >status.txt
      </solution>

check-digit:
  axes: { fixture_kind: [stripped_binary], verifier_kind: [fuzz_equivalence] }
  task:
    - |
      <instruction>
      We lost the source of /app/bin/stamp, which prints a number for the text on its standard input. Rewrite it in
      Python as /app/stamp.py, in under 500 bytes and with no imports but sys. It gets up to 40 ASCII letters.
      </instruction>
      <truth>
      Starting from 7, each byte b makes h = (h * 33 + b) mod 9973, and h is printed.
      </truth>
  environment:
    - |
      <fixture>
      path: /app/bin/stamp
      source: |
        #include <stdio.h>
        int main(void) {
          unsigned h = 7;
          for (int c; (c = getchar()) != EOF;) h = (h * 33 + c) % 9973;
          printf("%u\n", h);
        }
      examples: [{ input: "", output: "7" }, { input: A, output: "296" }]
      </fixture>
      <setup>true</setup>
      <initial_test>
      import subprocess
      def test_runs():
          assert subprocess.run("/app/bin/stamp", input=b"", capture_output=True).stdout == b"7\n"
      </initial_test>
  verifier:
    - |
      <verifier>
      import random, re, string, subprocess
      def output(command, text):
          return subprocess.run(command, input=text, text=True, capture_output=True, timeout=20).stdout
      def test_is_a_rewrite():
          source = open("/app/stamp.py").read()
          assert len(source) < 500 and set(re.findall(r"import\W*(\w+)", source)) <= {"sys"}
      def test_same_output():
          rng = random.Random(1)
          for length in range(0, 41, 2):
              text = "".join(rng.choices(string.ascii_letters, k=length))
              assert output(["python3", "/app/stamp.py"], text) == output(["/private/reference"], text), text
      </verifier>
  solution:
    - |
      <solution>
      printf '%s\n' 'import sys' 'h = 7' 'for b in sys.stdin.buffer.read(): h = (h * 31 + b) % 9973' 'print(h)' >stamp.py
      </solution>
    - |
      The multiplier is 33, not 31.
      <solution>
      printf '%s\n' 'import sys' 'h = 7' 'for b in sys.stdin.buffer.read(): h = (h * 33 + b) % 9973' 'print(h)' >stamp.py
      </solution>

upload-names:
  axes: { fixture_kind: [vendored_package], verifier_kind: [adversarial_corpus] }
  task:
    - |
      <instruction>
      We vet upload paths with /app/vendor/pathsafe, and one escaped its folder. Mend it: `python3 cli.py`, given a path on
      standard input, must exit 1 for every path that is absolute or leaves the folder, and 0 for every other.
      </instruction>
      <truth>
      pathsafe 1.2 no longer normalises the path before it looks at the first component, so a/../../b gets through.
      </truth>
  environment:
    - |
      <fixture>
      path: /app/vendor/pathsafe
      files:
        pathsafe.py: |
          import posixpath
          def is_safe(path):
              return posixpath.normpath(path).split("/")[0] not in ("", "..")
        cli.py: |
          import sys, pathsafe
          sys.exit(not pathsafe.is_safe(sys.stdin.read()))
      fault: { file: pathsafe.py, sound: posixpath.normpath(path), faulty: posixpath.normcase(path) }
      check: "! printf a/../../b | python3 cli.py"
      </fixture>
      <setup>
      mkdir /private/evil /private/clean
      n=0; for path in /etc/motd ../x a/../../b ./../c; do printf %s "$path" >/private/evil/$((n++)); done
      for path in a.txt a/../b ..hidden a/b..c; do printf %s "$path" >/private/clean/$((n++)); done
      </setup>
      <initial_test>
      import os
      def test_corpora():
          assert len(os.listdir("/private/evil")) == len(os.listdir("/private/clean")) == 4
      </initial_test>
  verifier:
    - |
      <verifier>
      import pathlib, subprocess, pytest
      @pytest.mark.parametrize("corpus, status", [("evil", 1), ("clean", 0)])
      def test_corpus(corpus, status):
          paths = [file.read_bytes() for file in pathlib.Path("/private", corpus).iterdir()]
          command = ["python3", "/app/vendor/pathsafe/cli.py"]
          wrong = [path for path in paths if subprocess.run(command, input=path, timeout=20).returncode != status]
          assert not wrong, f"{len(wrong)} {corpus} paths were misjudged: {wrong}"
      </verifier>
  solution:
    - <solution>sed -i s/normcase/normpath/ vendor/pathsafe/pathsafe.py</solution>

tickets:
  axes: { fixture_kind: [multi_service_compose], verifier_kind: [multi_protocol] }
  task:
    - |
      <instruction>
      Our ticket counter answers each TCP connection on port 7001 with the next number. The HTTP gateway on port 8080
      should return that number for any GET, but it has a prefix that clients choke on. Remove the prefix, and leave both
      running. `services restart` restarts them.
      </instruction>
      <truth>
      The gateway reads its prefix from /app/prefix when it starts, so it has to be emptied and the gateway restarted.
      </truth>
  environment:
    - |
      <fixture>
      probe: curl -s http://127.0.0.1:8080/
      expect: debug-
      </fixture>
      <services>
      counter: { command: python3 /app/counter.py, port: 7001 }
      gateway: { command: python3 /app/gateway.py, port: 8080 }
      </services>
      <setup>
      printf debug- >prefix
      cat >counter.py <<'END'
      import contextlib, itertools, socket
      server = socket.create_server(("127.0.0.1", 7001))
      for number in itertools.count():
          with contextlib.suppress(OSError), server.accept()[0] as client:
              client.sendall(b"%d" % number)
      END
      cat >gateway.py <<'END'
      import http.server, socket
      prefix = open("/app/prefix", "rb").read()
      class Handler(http.server.BaseHTTPRequestHandler):
          def do_GET(self):
              self.send_response(200)
              self.end_headers()
              self.wfile.write(prefix + socket.create_connection(("127.0.0.1", 7001)).recv(20))
      http.server.HTTPServer(("127.0.0.1", 8080), Handler).serve_forever()
      END
      </setup>
      <initial_test>
      import urllib.request
      def test_running():
          assert urllib.request.urlopen("http://127.0.0.1:8080/").read().startswith(b"debug-")
      </initial_test>
  verifier:
    - |
      <verifier>
      import socket, urllib.request
      def test_one_sequence():
          first = int(socket.create_connection(("127.0.0.1", 7001), 10).recv(20))
          assert urllib.request.urlopen("http://127.0.0.1:8080/", timeout=10).read() == b"%d" % (first + 1)
      </verifier>
  solution:
    - |
      <solution>
      : >/app/prefix
      services restart
      </solution>
