"""The search for holders runs inside the job, among its graphs, its threads and its data."""


def test_a_long_graph_is_freed_on_a_small_stack_and_leaves_room_for_the_next(train):
    run = train("""
        import json, threading
        from highwater._torch import nodes

        def loop():
            layer = torch.nn.Linear(8, 8, device=DEVICE)
            optimizer = torch.optim.SGD(layer.parameters(), 0.01)
            total, kept = 0, []
            for _ in range(100):
                loss = layer(torch.rand(4, 8, device=DEVICE)).sum()
                loss.backward()
                optimizer.step()
                kept.append(torch.ones(1 << 16, device=DEVICE))
                for _ in range(60):
                    total = total + loss
            had_room = nodes.has_room()
            del total
            print(json.dumps([had_room, nodes.has_room()]))

        threading.stack_size(256 << 10)
        threading.Thread(target=loop).start()
    """)
    assert run.printed == [False, True]


def test_the_search_for_garbage_leaves_tuples_and_long_collections_alone(train):
    run = train("""
        import collections, gc, json
        from highwater._torch.holders import garbage

        def rows():
            yield 1
            held.extend(garbage.candidates([], {}))
            yield 2

        class Tokens(list):
            pass

        gc.disable()
        held = []
        # Python can't finish a tuple to which something else refers.
        assert tuple(rows()) == (1, 2)
        data = [[7] * 2048 for _ in range(500)]
        long = [Tokens(range(200_000)), collections.Counter(range(200_000))]
        print(json.dumps(len(gc.get_referents(*garbage.candidates([data, long], {})))))
    """)
    assert 0 < run.printed < 100_000


def test_a_view_of_a_weight_that_has_changed_does_not_end_the_search(train):
    run = train("""
        layer = torch.nn.Linear(8, 8, device=DEVICE)
        optimizer = torch.optim.SGD(layer.parameters(), 0.01)
        with torch.no_grad():
            row = layer.weight[0]
        kept = []
        for _ in range(30):
            layer(torch.rand(4, 8, device=DEVICE)).sum().backward()
            optimizer.step()
            kept.append(torch.ones(1 << 17, device=DEVICE))
    """)
    assert [it["holder"]["path"] for it in run.findings("leak")] == ["kept"]


def test_no_search_reads_a_graph_that_another_threads_backward_pass_is_freeing(train):
    run = train("""
    import threading
    from highwater._torch.holders.search import Holders
    searches, is_inside, may_go_on = [], threading.Event(), threading.Event()
    Holders.search_if_due = lambda *_: searches.append(is_inside.is_set())

    def pause(_):
        is_inside.set()
        may_go_on.wait()

    def steps():
        for _ in range(5):
            iterate(model, optimizer, x)

    optimizer = torch.optim.SGD(model.parameters())
    steps()
    doubled = torch.ones(4, requires_grad=True) * 2
    doubled.register_hook(pause)
    (other := threading.Thread(target=doubled.sum().backward)).start()
    is_inside.wait()
    steps()
    print(json.dumps(sorted(set(searches))))
    may_go_on.set()
    other.join()
    """)
    assert run.printed == [False]
